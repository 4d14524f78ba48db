"""The error with which work on a real cluster is refused before it changes anything."""


class Refused(Exception):
    """The user must correct something first. The message says what, and how."""

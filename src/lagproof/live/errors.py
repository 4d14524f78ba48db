"""The error for bad input, a missing permission, or an object that the cluster rejects."""


class Refused(Exception):
    """The command cannot run until the user corrects something, which the message names.

    The CLI prints the message and exits with status 2.
    """

"""Errors that a reconcile function raises or meets."""


class TerminalError(Exception):
    """Raise it when a retry cannot help. The owner is reconciled again only after a change."""


class AlreadyOwned(Exception):
    """An apply would have taken an object away from the owner that controls it."""

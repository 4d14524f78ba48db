"""Turns the findings' remedies into edits of copies of the manifests, and rehearses those."""

from lagproof.fix.copies import Copies
from lagproof.fix.rounds import fix

__all__ = ["Copies", "fix"]

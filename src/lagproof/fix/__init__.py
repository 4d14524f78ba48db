"""Mends copies of the manifests, and rehearses them to see whether that helped."""

from lagproof.fix.copies import Copies
from lagproof.fix.rounds import mend

__all__ = ["Copies", "mend"]

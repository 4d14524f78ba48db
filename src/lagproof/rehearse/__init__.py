"""Rolls a user's workload under load, and records what happens."""

from lagproof.rehearse.options import Options
from lagproof.rehearse.rehearsal import Rehearsal, rehearse

__all__ = ["Options", "Rehearsal", "rehearse"]

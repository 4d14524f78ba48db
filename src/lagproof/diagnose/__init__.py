"""From a recording, or from the files alone, to a verdict and its causes."""

from lagproof.diagnose.finding import Finding
from lagproof.diagnose.verdict import Diagnosis, diagnose

__all__ = ["Diagnosis", "Finding", "diagnose"]

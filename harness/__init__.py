"""What the tests and the benchmarks both use. It imports neither of them, nor pytest."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

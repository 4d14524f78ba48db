"""A proxy between a client and any API server, with faults that a test opens and closes."""

from lagproof.testing.faults.proxy import FaultProxy
from lagproof.testing.faults.requests import Request, Verb
from lagproof.testing.faults.rules import Fault

__all__ = ["Fault", "FaultProxy", "Request", "Verb"]

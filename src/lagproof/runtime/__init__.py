"""A controller runtime that does not run a controller until its caches hold its own writes.

An operator needs only `Manager` and `Context`. The other names here are the parts that they are
built from, and can be used alone. Everything else is private.
"""

from lagproof.runtime.cache import INDEXES, Cache
from lagproof.runtime.consistency import ConsistencyStore, StaleCache
from lagproof.runtime.context import Context
from lagproof.runtime.controller import Controller, ControllerStats
from lagproof.runtime.election import LeaderElection, LeaderElector, LeadershipLost
from lagproof.runtime.errors import AlreadyOwned, TerminalError
from lagproof.runtime.informer import Informer
from lagproof.runtime.manager import Manager
from lagproof.runtime.running import Running
from lagproof.runtime.store import Change, Entry, Store, UnfitObject
from lagproof.runtime.tasks import background
from lagproof.runtime.triggers import Watch, generation_changed
from lagproof.runtime.versions import MalformedVersion
from lagproof.runtime.workqueue import WorkQueue

__all__ = [
    "INDEXES",
    "AlreadyOwned",
    "Cache",
    "Change",
    "ConsistencyStore",
    "Context",
    "Controller",
    "ControllerStats",
    "Entry",
    "Informer",
    "LeaderElection",
    "LeaderElector",
    "LeadershipLost",
    "MalformedVersion",
    "Manager",
    "Running",
    "StaleCache",
    "Store",
    "TerminalError",
    "UnfitObject",
    "Watch",
    "WorkQueue",
    "background",
    "generation_changed",
]

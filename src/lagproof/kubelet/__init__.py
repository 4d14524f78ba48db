"""The node agent: binds pods, starts their process, probes it, and stops it as a kubelet does."""

from lagproof.kubelet.agent import NodeAgent
from lagproof.kubelet.config import ConfigError, Sources, environment, volumes
from lagproof.kubelet.container_worker import MAIN_CONTAINER
from lagproof.kubelet.context import KUBELET, NodeContext, Timing
from lagproof.kubelet.scheduler import Scheduler

__all__ = [
    "KUBELET",
    "MAIN_CONTAINER",
    "ConfigError",
    "NodeAgent",
    "NodeContext",
    "Scheduler",
    "Sources",
    "Timing",
    "environment",
    "volumes",
]

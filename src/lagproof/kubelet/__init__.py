"""A small kubelet and scheduler: binds pods, then starts, probes and stops their containers."""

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

"""An in-memory Kubernetes API server. A request that it does not support gets an error saying so.

It imports nothing else from lagproof, so that its bugs cannot cancel out with the client's.
"""

from lagproof.apiserver.server import ApiServer

__all__ = ["ApiServer"]

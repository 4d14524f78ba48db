"""The `container` sandbox: runs pods from their images, with the Docker or Podman CLI."""

from .client import EngineError, NoEngineError
from .images import Image
from .sandbox import ContainerSandbox

__all__ = ["ContainerSandbox", "EngineError", "Image", "NoEngineError"]

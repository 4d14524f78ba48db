"""The ways to make a client from a cluster's own credentials."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from lagproof.kube.transport import Transport

if TYPE_CHECKING:
    from lagproof.kube.access import Access


class Connecting:
    """`Client`'s constructors. They import lazily, to keep `import lagproof.kube` quick."""

    namespace: str = "default"
    """The context's namespace, or the pod's. No request uses it unless you pass it."""

    _transport: Transport

    def __init__(self, url: str) -> None:
        self._transport = Transport(url, None, None)

    @classmethod
    def from_kubeconfig(
        cls,
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        context: str | None = None,
    ) -> Self:
        """A client for the named context, or else the current one. Raises `ConfigError`.

        A list of files is merged as kubectl merges KUBECONFIG. A kubeconfig can name a program
        to run, so trust it as you would a script. Its `proxy-url`, or else HTTPS_PROXY and
        NO_PROXY, choose a proxy as they do for kubectl.
        """
        from lagproof.kube import kubeconfig

        return cls._with(kubeconfig.load(path, context))

    @classmethod
    def in_cluster(cls) -> Self:
        """A client with the service account of the pod that it runs in. Raises `ConfigError`."""
        from lagproof.kube import access

        return cls._with(access.in_cluster())

    @classmethod
    def _with(cls, access: "Access") -> Self:
        client = cls(access.url)
        client._transport = Transport(
            access.url, access.credentials(), None, access.server_name, access.proxy
        )
        client.namespace = access.namespace
        return client

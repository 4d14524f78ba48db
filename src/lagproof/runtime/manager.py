"""Declares controllers, and runs them over one shared informer for each kind."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from lagproof.kube import Client, ConfigError, Json, KubeError, Labels, Object, Resource
from lagproof.runtime.cache import INDEXES
from lagproof.runtime.controller import Controller, Reconcile, check_limits
from lagproof.runtime.election import LeaderElection, LeaderElector, LeadershipLost
from lagproof.runtime.informer import Informer
from lagproof.runtime.permissions import Permissions
from lagproof.runtime.running import Running
from lagproof.runtime.tasks import background
from lagproof.runtime.triggers import Predicate, Trigger, Watch
from lagproof.runtime.versions import MalformedVersion

T = TypeVar("T", bound=Object)

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_GRACE = 20.0  # With the Lease's release, this fits a pod's default 30 s.


class Manager:
    """A set of controllers, for one namespace, for several or for all.

    For example:

        manager = Manager()

        @manager.controller(Pool, owns=[Pod])
        async def reconcile(pool: Pool, ctx: Context) -> None: ...

        manager.run()

    A controller pauses while one of its caches has gone `max_staleness` seconds without proof
    that it is current. With `leader_election`, only the holder of that Lease runs controllers.
    """

    def __init__(
        self,
        *,
        namespace: str | Sequence[str] | None = None,
        leader_election: LeaderElection | None = None,
        max_staleness: float | None = 60.0,
    ) -> None:
        if max_staleness is not None and max_staleness <= 0:
            raise ValueError("max_staleness must be positive, or None never to pause")
        self._namespace = None if namespace == "*" else namespace
        self._election = leader_election
        self._max_staleness = max_staleness
        self._controllers: dict[str, Callable[..., Controller]] = {}
        self._kinds: dict[Resource, type[Object]] = {}
        self._reconciled: set[Resource] = set()
        self._owned: set[Resource] = set()
        self._scopes: dict[Resource, dict[str, Any]] = {}

    def controller(
        self,
        kind: type[T],
        *,
        owns: Iterable[type[Object]] = (),
        watches: Iterable[Watch[Any]] = (),
        name: str | None = None,
        workers: int | None = None,
        timeout: float | None = None,
        predicates: Mapping[type[Object], Predicate] | None = None,
        triggers: Iterable[Trigger] = (),
        read_your_writes: bool = True,
    ) -> Callable[[Reconcile[T]], Reconcile[T]]:
        """Declare the function that runs when an object of `kind`, or one it owns, changes.

        It never runs concurrently for one object, nor for a deleted one, nor before the caches show
        what it last wrote for that object. If it raises, the error is logged and it is retried.

        By default five reconciles run at once, not counting those that have taken over a second;
        `workers` sets a hard limit. `timeout` cancels and retries a reconcile after that many
        seconds. `predicates` says, by kind, which updates cause a reconcile. Each of `triggers` is
        an async generator function that takes the cache and yields the keys to reconcile.

        `name` defaults to the kind in lower case. `read_your_writes=False` lifts the guarantee,
        to show what it prevents.
        """
        if isinstance(owns, type) or isinstance(watches, type | Watch):
            raise TypeError("`owns` and `watches` take lists, as in `owns=[Pod]`")
        owned, watched = tuple(owns), tuple(watches)
        if not all(isinstance(watch, Watch) for watch in watched):
            raise TypeError("`watches` takes a `Watch(kind, affected)` for each kind")
        models: list[type[Object]] = [kind, *owned, *(watch.kind for watch in watched)]
        for model in models:
            if not isinstance(getattr(model, "resource", None), Resource):
                raise TypeError(f"{model!r} is not a kind: subclass `Object` and set `resource`")
        title = name or kind.resource.kind.lower()
        check_limits(workers, timeout)
        if unknown := [each for each in predicates or () if each not in models]:
            raise ValueError(f"{unknown[0]!r} has a predicate, but is not owned or watched")
        triggers = tuple(triggers)

        def declare(reconcile: Reconcile[T]) -> Reconcile[T]:
            if title in self._controllers:
                raise ValueError(f"there is a controller named {title!r} already; pass `name`")
            for model in models:
                if self._kinds.setdefault(model.resource, model) is not model:
                    raise ValueError(f"{model.resource.plural} share a cache, so need one model")
            self._controllers[title] = partial(
                Controller,
                kind=kind,
                reconcile=reconcile,
                owns=owned,
                watches=watched,
                name=title,
                workers=workers,
                timeout=timeout,
                predicates=predicates,
                triggers=triggers,
                namespace=self._namespace if isinstance(self._namespace, str) else None,
                read_your_writes=read_your_writes,
            )
            self._reconciled.add(kind.resource)
            self._owned.update(each.resource for each in owned)
            return reconcile

        return declare

    def select(
        self,
        kind: type[Object],
        *,
        namespace: str | Sequence[str] | None = None,
        labels: Labels = "",
        fields: str = "",
        optional: bool = False,
    ) -> None:
        """Cache only these objects of a kind. To every controller, the others do not exist.

        `namespace` replaces the manager's for this kind; `"*"` is all of them. The cluster may
        lack an `optional` kind: its cache is then empty, and `ctx.served(kind)` is false.
        """
        if kind.resource in self._scopes:
            raise ValueError(f"{kind.resource.plural} share a cache, so are selected only once")
        where = None if namespace == "*" else namespace or self._namespace
        self._scopes[kind.resource] = {
            "namespace": where,
            "labels": labels,
            "fields": fields,
            "optional": optional,
        }

    def rbac(self, name: str, namespace: str, *, writes: Iterable[type[Object]] = ()) -> list[Json]:
        """Manifests of a ServiceAccount, with the roles and bindings that the controllers need.

        Watched kinds are read-only. Name in `writes` any kind that you write but do not own.
        """
        permissions, written = Permissions(), {kind.resource for kind in writes}
        for resource in sorted({*self._kinds, *written}):
            where = self._scopes.get(resource, {"namespace": self._namespace})["namespace"]
            permissions.allow_kind(
                resource,
                where,
                cached=resource in self._kinds,
                reconciled=resource in self._reconciled,
                written=resource in self._owned or resource in written,
            )
        if self._election:
            permissions.allow_election(self._election)
        return permissions.manifests(name, namespace)

    @asynccontextmanager
    async def running(self, client: Client) -> AsyncIterator[Running]:
        """Run for the length of the block, which starts once every cache is filled.

        Leaving it cancels reconciles in progress; call `drain` first to let them finish. If an
        informer fails or the Lease is lost, the block is interrupted and the error raised.
        """
        running = self._assemble(client)
        async with running._run():
            yield running

    async def serve(
        self,
        client: Client,
        stop: asyncio.Event,
        *,
        port: int | None = None,
        host: str | None = None,
        grace: float = _GRACE,
    ) -> None:
        """Run until `stop` is set, then give reconciles in progress `grace` seconds to finish.

        With `port`, serve /healthz, /readyz and /metrics: on `host`, or on every address.
        """
        running = self._assemble(client)
        clock = asyncio.get_running_loop().time
        started = False

        async def limit_shutdown(limit: asyncio.Timeout) -> None:
            await stop.wait()
            limit.reschedule(clock() + (grace if started else 0))

        async with AsyncExitStack() as stack:
            if port is not None:
                from lagproof.runtime.http_server import serving

                await stack.enter_async_context(serving(running, host, port))
            try:
                async with asyncio.timeout(None) as limit, background() as start:
                    start(limit_shutdown(limit))
                    async with running._run():
                        started = True
                        role = "standing by to run" if self._election else "running"
                        logger.info("%s %s", role, ", ".join(self._controllers))
                        await stop.wait()
                        await running.drain()
                        limit.reschedule(None)
            except TimeoutError:
                if not limit.expired():
                    raise
                if started:
                    logger.warning("reconciles were cancelled after %g s", grace)

    def run(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        *,
        context: str | None = None,
        port: int | None = None,
        host: str | None = None,
        grace: float = _GRACE,
    ) -> None:
        """The main function: `serve` until SIGTERM or SIGINT, and exit with 1 on a failure.

        Without `kubeconfig` it uses the pod's service account. It never looks for a kubeconfig.
        """
        if context and not kubeconfig:
            raise ValueError("a context needs the kubeconfig that defines it")
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")

        async def main() -> None:
            loop, stop = asyncio.get_running_loop(), asyncio.Event()

            def on_signal() -> None:
                for number in _STOP_SIGNALS:
                    loop.remove_signal_handler(number)
                stop.set()
                logger.info("stopping; a second signal ends the process at once")

            for number in _STOP_SIGNALS:
                loop.add_signal_handler(number, on_signal)
            client = (
                Client.from_kubeconfig(kubeconfig, context) if kubeconfig else Client.in_cluster()
            )
            async with client:
                await self.serve(client, stop, port=port, host=host, grace=grace)

        try:
            asyncio.run(main())
        except (ConfigError, KubeError, LeadershipLost, MalformedVersion, OSError) as error:
            raise SystemExit(f"error: {error}") from error

    def _assemble(self, client: Client) -> Running:
        if unused := self._scopes.keys() - self._kinds.keys():
            plural = min(unused).plural
            raise ValueError(f"{plural} are selected, but no controller owns or watches them")
        informers = [
            Informer(
                client,
                kind,
                indexes=INDEXES,
                max_staleness=self._max_staleness,
                **self._scopes.get(resource, {"namespace": self._namespace}),
            )
            for resource, kind in self._kinds.items()
        ]
        elector = LeaderElector(client, self._election) if self._election else None
        fence = {"fence": elector.check} if elector else {}
        controllers = [
            build(client, informers=informers, **fence) for build in self._controllers.values()
        ]
        return Running(informers, controllers, elector)

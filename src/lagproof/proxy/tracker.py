"""Tracks Services and EndpointSlices, and works out which routes their changes affect."""

import logging

from lagproof.kube import SERVICE_NAME_LABEL, EndpointSlice, Key, ObjectMeta, Service
from lagproof.proxy.table import Frontend, Route, routes_of, unsupported
from lagproof.runtime import Change

logger = logging.getLogger("lagproof.proxy")

Changes = dict[Frontend, Route | None]  # None for a frontend that is gone.


def _owner(slice_meta: ObjectMeta) -> Key:
    return Key(slice_meta.namespace, slice_meta.labels.get(SERVICE_NAME_LABEL, ""))


class RouteTracker:
    """Its cost grows with the Services that changed, not with the number of Services."""

    def __init__(self, node_name: str, *, log_unsupported: bool) -> None:
        self._node_name = node_name
        self._log_unsupported = log_unsupported
        self._services: dict[Key, Service] = {}
        self._slices: dict[Key, dict[str, EndpointSlice]] = {}  # By Service, then by name.
        self._routes: dict[Key, dict[Frontend, Route]] = {}
        self._unsupported: dict[Key, list[str]] = {}
        self._changed: set[Key] = set()

    def on_service(self, change: Change[Service]) -> None:
        if change.new is None:
            self._services.pop(change.key, None)
        else:
            self._services[change.key] = change.new
        self._changed.add(change.key)

    def on_slice(self, change: Change[EndpointSlice]) -> None:
        new, name = change.new, change.key.name
        for owner in map(_owner, change.metadata):  # Its Service label may have changed.
            self._slices.get(owner, {}).pop(name, None)
            self._changed.add(owner)
        if new is not None:
            self._slices.setdefault(_owner(new.metadata), {})[name] = new

    def take_changes(self) -> Changes:
        """The routes that differ from those at the last call."""
        changes: Changes = {}
        for key in self._changed:
            if not self._slices.get(key):
                self._slices.pop(key, None)
            service, slices = self._services.get(key), self._slices.get(key, {}).values()
            before = self._routes.pop(key, {})
            after = routes_of(service, slices, self._node_name) if service else {}
            if after:
                self._routes[key] = after
            changes |= {frontend: None for frontend in before if frontend not in after}
            changes |= {f: route for f, route in after.items() if route != before.get(f)}
            if self._log_unsupported:
                self._warn(key, unsupported(service, slices) if service else [])
        self._changed = set()
        return changes

    def _warn(self, key: Key, features: list[str]) -> None:
        if features != self._unsupported.pop(key, []) and features:
            logger.warning("Service %s: not supported, so left out: %s", key, ", ".join(features))
        if features:
            self._unsupported[key] = features

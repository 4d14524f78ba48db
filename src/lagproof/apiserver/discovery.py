"""The discovery API, from which a client learns which groups and resources are served."""

import re
from collections.abc import Iterable

from lagproof.apiserver.kinds import BINDING, EVICTION, SCALE, Kind
from lagproof.apiserver.status import Json

PATH = re.compile(r"/(version|api(/[^/]+)?|apis(/[^/]+){0,2})/?")

_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]


def documents(kinds: Iterable[Kind]) -> dict[str, Json]:
    """Every discovery document, keyed by its URL path."""
    found: dict[str, Json] = {
        # The release that the contract tests compare this server with.
        "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0+lagproof"},
        "/api": {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []},
    }
    groups: dict[str, Json] = {}
    for kind in kinds:
        path = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.version}"
        header = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": kind.api_version}
        found.setdefault(path, header | {"resources": []})["resources"] += _resources(kind)
        if kind.group:
            version = {"groupVersion": kind.api_version, "version": kind.version}
            first = {"name": kind.group, "versions": [], "preferredVersion": version}
            group = groups.setdefault(kind.group, first)
            if version not in group["versions"]:
                group["versions"].append(version)
            found[f"/apis/{kind.group}"] = {"kind": "APIGroup", "apiVersion": "v1", **group}
    found["/apis"] = {"kind": "APIGroupList", "apiVersion": "v1", "groups": list(groups.values())}
    return found


def _group_version_kind(kind: Kind) -> Json:
    return {"kind": kind.name, "group": kind.group, "version": kind.version}


def _resources(kind: Kind) -> list[Json]:
    main: Json = {
        "name": kind.plural,
        "singularName": kind.name.lower(),
        "namespaced": kind.namespaced,
        "kind": kind.name,
        "verbs": [verb for verb in _VERBS if verb != "deletecollection" or kind.delete_collection],
    }
    extras: dict[str, Json] = {
        "status": {},
        "scale": _group_version_kind(SCALE),
        "binding": {"kind": BINDING.name, "verbs": ["create"]},
        "eviction": _group_version_kind(EVICTION) | {"verbs": ["create"]},
    }
    common = main | {"singularName": "", "verbs": ["get", "patch", "update"]}
    aliases = {"shortNames": list(kind.short_names), "categories": list(kind.categories)}
    return [
        main | {key: names for key, names in aliases.items() if names},
        *(common | {"name": f"{kind.plural}/{name}"} | extras[name] for name in kind.subresources),
    ]

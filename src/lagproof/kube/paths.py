"""Where the API serves an object."""

from functools import lru_cache
from urllib.parse import quote

from lagproof.kube.meta import Resource


def root_of(api_version: str) -> str:
    segments = "/".join(map(_segment, api_version.split("/", 1)))
    return f"/apis/{segments}" if "/" in api_version else f"/api/{segments}"


@lru_cache(maxsize=256)  # Quoting the same path again would cost 3% of each create.
def path_of(
    resource: Resource, namespace: str | None, name: str | None = None, subresource: str = ""
) -> str:
    segments = ["namespaces", namespace] if resource.namespaced and namespace is not None else []
    segments.append(resource.plural)
    if name is not None:
        segments.append(name)
    if subresource:
        segments.append(subresource)
    return "/".join([root_of(resource.api_version), *map(_segment, segments)])


def _segment(name: str) -> str:
    # These would change the URL's meaning: a DELETE with no name deletes the whole collection.
    if name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name!r} cannot be the name of an object or namespace")
    return quote(name, safe="")

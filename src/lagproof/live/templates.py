"""The template of lagproof's own pods, and the user's --pod-template that is merged into it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import yaml

from lagproof.kube.meta import Json
from lagproof.live.errors import Refused
from lagproof.live.files import read_small

IMAGE = "python:3.13-slim"
CONTAINER = "lagproof"
_EXAMPLE = "Write part of a pod template, such as `spec: {imagePullSecrets: [{name: regcred}]}`."


@dataclass(frozen=True)
class PodStyle:
    image: str = IMAGE
    override: Json = field(default_factory=dict)
    # Stock images run as root, so a user must be named, unless the cluster assigns one.
    user: int | None = 65534

    def template(self, labels: dict[str, str], *layers: Json) -> Json:
        """A template that meets the restricted Pod Security level, with `layers` merged into it."""
        container = {
            "name": CONTAINER,
            "image": self.image,
            "resources": {
                "requests": {"cpu": "50m", "memory": "32Mi"},
                "limits": {"memory": "256Mi"},  # No CPU limit: throttling would distort the timing.
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
        }
        template: Json = {
            "spec": {
                "containers": [container],
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "nodeSelector": {"kubernetes.io/os": "linux"},
                "securityContext": {
                    "runAsNonRoot": True,
                    **({"runAsUser": self.user, "runAsGroup": self.user} if self.user else {}),
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }
        }
        # The labels are merged last, since selectors and the clean-up depend on them.
        for layer in (*layers, self.override, {"metadata": {"labels": labels}}):
            template = merged(template, layer)
        return template


def merged(base: Any, over: Any) -> Any:
    """Mappings merge, and null removes a key. List items merge by name, or else are added."""
    if isinstance(base, dict) and isinstance(over, dict):
        both = base | {key: merged(base.get(key), value) for key, value in over.items()}
        return {key: value for key, value in both.items() if value is not None}
    if _holds_mappings(base) and _holds_mappings(over):
        named = {item["name"]: item for item in over if isinstance(item.get("name"), str)}
        kept = [merged(item, named.get(item.get("name"), {})) for item in base]
        known = [item["name"] for item in base if "name" in item]
        return kept + [item for item in over if item.get("name") not in known]
    return over


def _holds_mappings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def read_override(name: str) -> Json:
    try:
        override = yaml.safe_load(read_small(name, _EXAMPLE))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise Refused(f"{name}:{mark.line + 1 if mark else 1}: broken YAML. {_EXAMPLE}") from None
    fits = isinstance(override, dict) and override and override.keys() <= {"metadata", "spec"}
    if not (fits and all(isinstance(part, dict) for part in override.values())):
        raise Refused(f"{name}:1: only `metadata` and `spec` may be top-level keys. {_EXAMPLE}")
    # A namespace, owner or finalizer could take a pod outside what the user agreed to, or keep it
    # from being cleaned up.
    given = {key for key, value in override.get("metadata", {}).items() if value is not None}
    if not given <= {"labels", "annotations"}:
        raise Refused(f"{name}:1: `metadata` may hold only `labels` and `annotations`.")
    try:
        msgspec.json.encode(override)
    except (TypeError, RecursionError):
        raise Refused(
            f"{name}:1: it cannot be sent as JSON. Quote keys such as `on`, and remove alias loops."
        ) from None
    containers = override.get("spec", {}).get("containers", [])
    if not _holds_mappings(containers) or not all(each.get("name") for each in containers):
        raise Refused(f"{name}:1: each container needs a name. lagproof's own is `{CONTAINER}`.")
    return dict(override)

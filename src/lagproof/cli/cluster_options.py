"""The options that name a real cluster, which `measure` and `verify` share."""

import re

from lagproof.cli.parameters import option, stacked
from lagproof.live.templates import IMAGE


def namespace_name(value: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", value):
        raise ValueError("a namespace's name has only lower-case letters, digits and hyphens.")
    return value


cluster_options = stacked(
    option(
        "--context NAME",
        "The kubeconfig's context. The current one is never assumed.",
        required=True,
    ),
    option("--kubeconfig FILE", "[default: $KUBECONFIG, or ~/.kube/config]"),
    option("--yes", "Go ahead without asking."),
    option("--image IMAGE", "For lagproof's pods: any image with python3.", default=IMAGE),
    option(
        "--pod-template FILE",
        "YAML to merge into lagproof's pods, such as tolerations or pull secrets.",
    ),
)

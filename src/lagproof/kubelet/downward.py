"""The downward API: what a pod may be told about itself."""

import json
import math
import os
import re
from fractions import Fraction

from lagproof.kube import Container, FieldRef, Pod, Quantity, ResourceFieldRef

_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate("num_kMGTPE", start=-3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", start=1)},
}


def field_value(pod: Pod, ref: FieldRef) -> str:
    meta = pod.metadata
    if found := re.fullmatch(r"metadata\.(labels|annotations)(?:\['(.*)'\])?", ref.field_path):
        pairs = meta.labels if found[1] == "labels" else meta.annotations
        if found[2] is not None:
            return pairs.get(found[2], "")
        return "\n".join(f"{key}={json.dumps(value)}" for key, value in sorted(pairs.items()))
    return {
        "metadata.name": meta.name,
        "metadata.namespace": meta.namespace,
        "metadata.uid": meta.uid,
        "spec.nodeName": pod.spec.node_name,
        "spec.serviceAccountName": pod.spec.service_account_name or "default",
        "status.podIP": pod.status.pod_ip,
        "status.podIPs": pod.status.pod_ip,
        "status.hostIP": pod.status.host_ip,
        "status.hostIPs": pod.status.host_ip,
    }.get(ref.field_path, "")


def resource_value(pod: Pod, container: Container, ref: ResourceFieldRef) -> str:
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    container = next((each for each in containers if each.name == ref.container_name), container)
    side, _, name = ref.resource.partition(".")
    limits = container.resources.limits
    if side == "limits":  # With no limit, the kubelet gives what the node has.
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        amount = limits.get(name, {"cpu": os.cpu_count() or 1, "memory": memory}.get(name, 0))
    else:
        amount = (limits | container.resources.requests).get(name, 0)
    return str(math.ceil(number(amount) / (number(ref.divisor) or 1)))


def number(quantity: Quantity) -> Fraction:
    digits = str(quantity).rstrip("numkKMGTPEi")
    return Fraction(digits) * _UNITS[str(quantity).removeprefix(digits) or "_"]

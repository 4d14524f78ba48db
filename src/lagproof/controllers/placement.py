"""Whether a pod may run on a node, by node name, selector, required affinity and taints.

Resources, host ports, volumes and inter-pod affinity are not considered.
"""

from lagproof.kube import Node, NodeSelector, PodSpec, Taint


def may_start(pod: PodSpec, node: Node) -> bool:
    """Whether the pod may be placed on the node now. A cordon counts only through its taint."""
    return selects(pod, node) and not untolerated(pod, node)


def may_stay(pod: PodSpec, node: Node) -> bool:
    """Whether a pod that is already on the node may stay. `NoSchedule` taints do not count."""
    taints = untolerated(pod, node)
    return selects(pod, node) and all(taint.effect != "NoExecute" for taint in taints)


def selects(pod: PodSpec, node: Node) -> bool:
    """Whether the node meets the pod's `nodeName`, `nodeSelector` and required node affinity."""
    name, labels = node.metadata.name, node.metadata.labels
    required = required_affinity(pod)
    return (
        pod.node_name in ("", name)
        and pod.node_selector.items() <= labels.items()
        and (required is None or required.matches(name, labels))
    )


def required_affinity(pod: PodSpec) -> NodeSelector | None:
    affinity = pod.affinity.node_affinity if pod.affinity else None
    return affinity.required_during_scheduling_ignored_during_execution if affinity else None


def untolerated(pod: PodSpec, node: Node) -> list[Taint]:
    """The node's taints that keep the pod off it. `PreferNoSchedule` never does."""
    return [
        taint
        for taint in node.spec.taints
        if taint.effect in ("NoSchedule", "NoExecute")
        and not any(toleration.tolerates(taint) for toleration in pod.tolerations)
    ]

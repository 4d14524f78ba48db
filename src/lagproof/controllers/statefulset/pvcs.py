"""A StatefulSet's PVCs. Their owner references decide when the garbage collector deletes them."""

from lagproof.controllers.statefulset.plan import pvc_name, wanted
from lagproof.kube import Json, OwnerReference, PersistentVolumeClaim, Pod, StatefulSet


def new_pvc(stateful_set: StatefulSet, template: Json, ordinal: int) -> PersistentVolumeClaim:
    given = template["metadata"]
    metadata = {
        "name": pvc_name(stateful_set, template, ordinal),
        "labels": {**(given.get("labels") or {}), **stateful_set.spec.selector.match_labels},
        **{name: given[name] for name in ("annotations", "finalizers") if given.get(name)},
    }
    pvc = PersistentVolumeClaim.from_dict({"metadata": metadata, "spec": template.get("spec")})
    if stateful_set.spec.persistent_volume_claim_retention_policy.when_deleted == "Delete":
        pvc.metadata.owner_references = [stateful_set.as_controller()]
    return pvc


def owners_of(
    pvc: PersistentVolumeClaim, stateful_set: StatefulSet, pod: Pod, ordinal: int
) -> list[OwnerReference]:
    """The owner references that the retention policy asks for. Other owners are kept."""
    policy = stateful_set.spec.persistent_volume_claim_retention_policy
    present = pvc.metadata.owner_references
    ours = {(each.resource.kind, each.metadata.name): each for each in (stateful_set, pod)}
    others = [each for each in present if (each.kind, each.name) not in ours]
    same_name = (each for each in present if each not in others)
    if any(each.uid != ours[each.kind, each.name].metadata.uid for each in same_name):
        # An earlier object of the same name owns it, so the garbage collector may be deleting it.
        return present
    if any(each.controller for each in others):
        return others
    if policy.when_scaled == "Delete" and ordinal not in wanted(stateful_set.spec):
        return [*others, pod.as_controller()]
    if policy.when_deleted == "Delete":
        return [*others, stateful_set.as_controller()]
    return others


def is_being_deleted(pvc: PersistentVolumeClaim, stateful_set: StatefulSet, ordinal: int) -> bool:
    """Whether a missing pod's PVC is being deleted, or is about to be because that pod owned it."""
    name = f"{stateful_set.metadata.name}-{ordinal}"
    policy = stateful_set.spec.persistent_volume_claim_retention_policy
    owners = ((each.kind, each.name) for each in pvc.metadata.owner_references)
    return pvc.metadata.terminating or (policy.when_scaled == "Delete" and ("Pod", name) in owners)

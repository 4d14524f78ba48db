"""Eviction: deletes a pod if its PodDisruptionBudget (PDB) allows that."""

from dataclasses import replace

from lagproof.apiserver import selectors, status
from lagproof.apiserver.deletion import DeleteOptions, delete
from lagproof.apiserver.kinds import PDB, Kind
from lagproof.apiserver.registry import Registry, check_preconditions
from lagproof.apiserver.shape import now
from lagproof.apiserver.status import ApiError, Json
from lagproof.apiserver.store import Key, Selection

# More entries than this in status.disruptedPods mean that no controller is clearing them.
_MAX_DISRUPTED = 2000
# kubectl and other drainers show these words, and people search for them.
_REFUSAL = "Cannot evict pod as it would violate the pod's disruption budget."


def evict(registry: Registry, kind: Kind, key: Key, options: DeleteOptions) -> Json:
    pod = registry.get(kind, key)
    pdb = _pdb_of(registry, pod)
    if pdb and not _is_exempt_as_unhealthy(pod, pdb):
        # As in Kubernetes, the PDB keeps this disruption even if a precondition then fails.
        _record_disruption(pdb, key.name)
        registry.save(PDB, pdb)
    check_preconditions(kind, pod, uid=options.uid, resource_version=options.resource_version)
    target = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    if _set_condition(pod, target | {"message": "Eviction API: evicting", "lastProbeTime": None}):
        registry.save(kind, pod)
    delete(registry, kind, key, replace(options, resource_version=None))
    return status.success() | {"code": 201}


def _pdb_of(registry: Registry, pod: Json) -> Json | None:
    metadata = pod["metadata"]
    not_running = pod["status"].get("phase") in ("Pending", "Succeeded", "Failed")
    if not_running or "deletionTimestamp" in metadata:
        return None
    in_namespace = registry.store.tables[PDB].select(Selection(metadata["namespace"]))
    pdbs = [
        pdb
        for pdb in (entry.load() for entry in in_namespace)
        if "selector" in pdb["spec"]
        and selectors.selects(pdb["spec"]["selector"], metadata.get("labels", {}))
    ]
    if len(pdbs) > 1:
        names = ", ".join(pdb["metadata"]["name"] for pdb in pdbs)
        why = f"This pod has more than one PodDisruptionBudget ({names}), so it cannot be evicted."
        raise ApiError(500, "", why)
    return pdbs[0] if pdbs else None


def _is_exempt_as_unhealthy(pod: Json, pdb: Json) -> bool:
    """Whether the pod is not ready, and may be evicted without using up a disruption."""
    conditions = pod["status"].get("conditions", ())
    if any((each["type"], each["status"]) == ("Ready", "True") for each in conditions):
        return False
    if pdb["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow":
        return True
    return bool(pdb["status"]["currentHealthy"] >= pdb["status"]["desiredHealthy"] > 0)


def _record_disruption(pdb: Json, pod_name: str) -> None:
    name, state = pdb["metadata"]["name"], pdb["status"]
    if state.get("observedGeneration", 0) < pdb["metadata"]["generation"]:
        raise _refusal(f"{name} is still being processed by the server.", retryAfterSeconds=10)
    if len(state.get("disruptedPods", ())) > _MAX_DISRUPTED:
        raise status.forbidden(PDB.about(name), "too many evictions are not yet confirmed")
    if not state["disruptionsAllowed"]:
        desired, current = state["desiredHealthy"], state["currentHealthy"]
        raise _refusal(f"{name} needs {desired} healthy pods and has {current} currently")
    state["disruptionsAllowed"] -= 1
    state.setdefault("disruptedPods", {})[pod_name] = now()
    if not state["disruptionsAllowed"]:
        exhausted = {"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods"}
        observed = {"message": "", "observedGeneration": state["observedGeneration"]}
        _set_condition(pdb, exhausted | observed)


def _refusal(why: str, **details: int) -> ApiError:
    cause = {"reason": "DisruptionBudget", "message": f"The disruption budget {why}"}
    return ApiError(429, "TooManyRequests", _REFUSAL, {"causes": [cause], **details})


def _set_condition(obj: Json, wanted: Json) -> bool:
    """Add or update a status condition. Returns whether the object changed."""
    conditions = obj["status"].setdefault("conditions", [])
    for condition in conditions:
        if condition["type"] == wanted["type"]:
            before = dict(condition)
            if condition["status"] != wanted["status"]:
                condition["lastTransitionTime"] = now()
            condition.update(wanted)
            return bool(condition != before)
    conditions.append(wanted | {"lastTransitionTime": now()})
    return True

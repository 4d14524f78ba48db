"""Reconciles a Service's EndpointSlices: asks `plan` what to write, and makes the writes."""

from collections.abc import Iterator

from lagproof.controllers.endpointslice import plan
from lagproof.controllers.unsupported import report_unsupported
from lagproof.kube import SERVICE_NAME_LABEL, EndpointSlice, Key, LabelSelector, Pod, Service
from lagproof.runtime import Cache, Change, Context, Manager, Watch

_TOPOLOGY = ("service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints")
# Handled by the API server, proxies or load balancers. They do not affect EndpointSlices.
_NOT_IN_SLICES = (
    "spec.allocateLoadBalancerNodePorts",
    "spec.clusterIPs",
    "spec.externalIPs",
    "spec.externalName",
    "spec.healthCheckNodePort",
    "spec.ipFamilyPolicy",
    "spec.loadBalancerClass",
    "spec.loadBalancerIP",
    "spec.loadBalancerSourceRanges",
    "spec.sessionAffinityConfig",
)


def register(manager: Manager, *, read_your_writes: bool = True) -> None:
    manager.controller(
        Service,
        name="endpointslice",
        owns=[EndpointSlice],
        watches=[Watch(Pod, _services_of)],
        read_your_writes=read_your_writes,
    )(reconcile)


async def reconcile(service: Service, ctx: Context) -> None:
    selector = _selector(service)
    if selector is None or service.metadata.terminating:
        return
    report_unsupported(service, ctx, _topology_hint_fields(service), harmless=_NOT_IN_SLICES)
    meta = service.metadata
    pods = ctx.cache.list(Pod, namespace=meta.namespace, labels=selector)
    # Find EndpointSlices by label, as proxies do: one left by an earlier Service of the same name
    # still routes traffic.
    managed = LabelSelector({SERVICE_NAME_LABEL: meta.name, plan.MANAGED_BY_LABEL: plan.MANAGER})
    ours, leftovers = [], []
    for each in ctx.cache.list(EndpointSlice, namespace=meta.namespace, labels=managed):
        owner = each.metadata.controller
        if each.metadata.terminating:
            continue
        if owner and owner.uid == meta.uid:
            ours.append(each)
        else:
            leftovers.append(each)

    writes = plan.plan_writes(service, pods, ours)
    for each in writes.create:
        await ctx.create(each)
    for each in writes.update:
        await ctx.update(each)
    for each in writes.delete + leftovers:
        await ctx.delete(each)


def _topology_hint_fields(service: Service) -> Iterator[str]:
    """The fields that ask for topology hints, which this controller does not write."""
    if service.to_dict().get("spec", {}).get("trafficDistribution"):
        yield "spec.trafficDistribution"
    for name in _TOPOLOGY:
        if service.metadata.annotations.get(name, "").lower() not in ("", "disabled"):
            yield f"metadata.annotations[{name}]"


def _selector(service: Service) -> LabelSelector | None:
    """None for a Service whose EndpointSlices this controller does not manage."""
    if not service.spec.selector or service.spec.type == "ExternalName":
        return None
    return LabelSelector(service.spec.selector)


def _services_of(change: Change[Pod], cache: Cache) -> Iterator[Key]:
    for service in cache.list(Service, namespace=change.key.namespace):
        selector = _selector(service)
        if selector and any(selector.matches(meta.labels) for meta in change.metadata):
            yield service.metadata.key

"""The remaining built-in kinds, one entry each.

These are stored with little or no defaulting and validation. An entry declares only the fields
that its hooks read, and those that a patch or server-side apply merges in a special way.
"""

from typing import Any

from lagproof.apiserver.kinds import meta, pod_shape
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.pod_defaults import default_spec
from lagproof.apiserver.shape import (
    INT,
    OBJECT,
    STR,
    STRING_MAP,
    STRINGS,
    ListOf,
    Shape,
    always,
    atomic,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import PATH_SEGMENT, Field

_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"
_FLOW_CONTROL = "flowcontrol.apiserver.k8s.io"
_NETWORKING = "networking.k8s.io"
_RESOURCE = "resource.k8s.io"
_STORAGE = "storage.k8s.io"

_ATOMIC = atomic(OBJECT)
_BY_NAME = ListOf(OBJECT, merge_key="name")
_WEBHOOK = struct(namespaceSelector=_ATOMIC, objectSelector=_ATOMIC, matchConditions=_BY_NAME)
_WEBHOOKS = {"webhooks": ListOf(_WEBHOOK, merge_key="name")}
_ROLE_BINDING_FIELDS = {
    "roleRef": always(atomic(struct(apiGroup=STR, kind=STR, name=STR))),
    "subjects": ListOf(struct(apiGroup=STR, kind=STR, name=STR, namespace=STR)),
}
_POLICY_RULES = ListOf(struct(ports=ListOf(struct(protocol=STR))))


def _default_network_policy(policy: Json) -> None:
    spec = policy["spec"]
    spec.setdefault("policyTypes", ["Ingress", "Egress"] if "egress" in spec else ["Ingress"])
    for rule in (*spec.get("ingress", ()), *spec.get("egress", ())):
        for port in rule.get("ports", ()):
            port.setdefault("protocol", "TCP")


def _default_role_binding(binding: Json) -> None:
    binding["roleRef"].setdefault("apiGroup", _RBAC)
    for subject in binding.get("subjects", ()):
        if subject.get("kind") in ("User", "Group"):
            subject.setdefault("apiGroup", _RBAC)


def _validate_role_binding(binding: Field, old: Json | None) -> None:
    binding["roleRef"]["name"].required()
    if old:
        binding["roleRef"].unchanged(old["roleRef"])


def _default_autoscaler(autoscaler: Json) -> None:
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}
    metrics = [{"type": "Resource", "resource": cpu}]
    meta.set_defaults(autoscaler["spec"], minReplicas=1, metrics=metrics)


def _default_replication_controller(controller: Json) -> None:
    controller["spec"].setdefault("replicas", 1)
    default_spec(controller["spec"]["template"]["spec"])


def _spec(**fields: Shape) -> Json:
    return {"spec": always(struct(**fields))}


def _status(**initial: object) -> Json:
    """A status subresource, and the status of a new object."""
    return {"subresources": ("status",), "initial_status": lambda _: dict(initial)}


def _kind(group: str, name: str, *traits: Json, fields: Json | None = None, **options: Any) -> Kind:
    """Each of `traits`, like `options`, holds arguments of `Kind`."""
    for trait in traits:
        options |= trait
    shapes = dict(fields or {})
    if "subresources" in options:
        shapes = _spec() | {"status": always(struct(conditions=meta.conditions()))} | shapes
    return Kind(
        group=group,
        name=name,
        plural=_plural(name.lower()),
        shape=meta.top_level(**shapes),
        **options,
    )


def _plural(singular: str) -> str:
    if singular.endswith("y"):
        return f"{singular.removesuffix('y')}ies"
    return f"{singular}es" if singular.endswith("ss") else f"{singular.removesuffix('s')}s"


_CLUSTER = {"namespaced": False}
_GENERATION = {"generation_fields": lambda obj: obj | {"metadata": None, "status": None}}
_RETURNS_DELETED = {"returns_deleted": True}
_PUT_CREATES = {"create_on_update": True}
_NEEDS_VERSION = {"update_needs_version": True}
_ANY_NAME = {"name_syntax": PATH_SEGMENT}
_ROLE = _PUT_CREATES | _ANY_NAME
_ROLE_BINDING = _ROLE | {"default": _default_role_binding, "validate": _validate_role_binding}
_EXTENSION = _CLUSTER | _NEEDS_VERSION | {"categories": ("api-extensions",)}

OTHER_KINDS = (
    _kind("", "Endpoints", _PUT_CREATES, short_names=("ep",)),
    _kind("", "LimitRange", _PUT_CREATES, short_names=("limits",)),
    _kind(
        "",
        "PersistentVolume",
        _CLUSTER,
        _RETURNS_DELETED,
        _status(phase="Pending"),
        short_names=("pv",),
    ),
    _kind(
        "", "PodTemplate", _GENERATION, _RETURNS_DELETED, fields={"template": pod_shape.TEMPLATE}
    ),
    _kind(
        "",
        "ReplicationController",
        _GENERATION,
        _status(replicas=0),
        short_names=("rc",),
        categories=("all",),
        orphans_by_default=True,
        fields=_spec(
            replicas=optional(INT), selector=atomic(STRING_MAP), template=pod_shape.TEMPLATE
        ),
        default=_default_replication_controller,
    ),
    _kind("", "ResourceQuota", _RETURNS_DELETED, _status(), short_names=("quota",)),
    _kind(
        "",
        "ServiceAccount",
        _RETURNS_DELETED,
        short_names=("sa",),
        fields={"secrets": ListOf(meta.REFERENCE, merge_key="name")},
    ),
    _kind("apiregistration.k8s.io", "APIService", _EXTENSION, _ANY_NAME, _status()),
    _kind(
        "events.k8s.io",
        "Event",
        _PUT_CREATES,
        short_names=("ev",),
        fields={"regarding": meta.REFERENCE},
    ),
    _kind(
        "autoscaling",
        "HorizontalPodAutoscaler",
        _status(desiredReplicas=0, currentMetrics=None),
        version="v2",
        short_names=("hpa",),
        categories=("all",),
        default=_default_autoscaler,
    ),
    _kind(
        "certificates.k8s.io",
        "CertificateSigningRequest",
        _CLUSTER,
        _ANY_NAME,
        _status(),
        short_names=("csr",),
    ),
    _kind(
        _NETWORKING,
        "Ingress",
        _GENERATION,
        _status(loadBalancer={}),
        short_names=("ing",),
        fields=_spec(defaultBackend=struct(service=struct(port=_ATOMIC))),
    ),
    _kind(_NETWORKING, "IngressClass", _CLUSTER, _GENERATION),
    _kind(_NETWORKING, "IPAddress", _CLUSTER, _ANY_NAME, short_names=("ip",)),
    _kind(
        _NETWORKING,
        "NetworkPolicy",
        _GENERATION,
        short_names=("netpol",),
        fields=_spec(
            podSelector=always(meta.LABEL_SELECTOR),
            ingress=_POLICY_RULES,
            egress=_POLICY_RULES,
            policyTypes=STRINGS,
        ),
        default=_default_network_policy,
    ),
    _kind(_NETWORKING, "ServiceCIDR", _CLUSTER, _status()),
    _kind(_RBAC, "ClusterRole", _CLUSTER, _ROLE),
    _kind(_RBAC, "ClusterRoleBinding", _CLUSTER, _ROLE_BINDING, fields=_ROLE_BINDING_FIELDS),
    _kind(_RBAC, "Role", _ROLE),
    _kind(_RBAC, "RoleBinding", _ROLE_BINDING, fields=_ROLE_BINDING_FIELDS),
    _kind(_STORAGE, "CSIDriver", _CLUSTER, _NEEDS_VERSION, _RETURNS_DELETED),
    _kind(
        _STORAGE,
        "CSINode",
        _CLUSTER,
        _NEEDS_VERSION,
        _RETURNS_DELETED,
        fields=_spec(drivers=_BY_NAME),
    ),
    _kind(_STORAGE, "CSIStorageCapacity", _NEEDS_VERSION),
    _kind(_STORAGE, "StorageClass", _CLUSTER, _RETURNS_DELETED, short_names=("sc",)),
    _kind(
        _STORAGE,
        "VolumeAttachment",
        _CLUSTER,
        _NEEDS_VERSION,
        _RETURNS_DELETED,
        _status(attached=False),
    ),
    _kind(_STORAGE, "VolumeAttributesClass", _CLUSTER, _RETURNS_DELETED, short_names=("vac",)),
    _kind(_ADMISSION, "MutatingWebhookConfiguration", _EXTENSION, _GENERATION, fields=_WEBHOOKS),
    _kind(_ADMISSION, "ValidatingWebhookConfiguration", _EXTENSION, _GENERATION, fields=_WEBHOOKS),
    _kind(
        _ADMISSION,
        "ValidatingAdmissionPolicy",
        _EXTENSION,
        _GENERATION,
        _status(),
        fields=_spec(matchConstraints=_ATOMIC, matchConditions=_BY_NAME, variables=_BY_NAME),
    ),
    _kind(
        _ADMISSION,
        "ValidatingAdmissionPolicyBinding",
        _EXTENSION,
        _GENERATION,
        fields=_spec(matchResources=_ATOMIC, validationActions=ListOf(STR, apply_as_set=True)),
    ),
    _kind(
        "scheduling.k8s.io",
        "PriorityClass",
        _CLUSTER,
        short_names=("pc",),
        generation_fields=lambda _: None,
    ),
    _kind(
        "node.k8s.io",
        "RuntimeClass",
        _CLUSTER,
        _PUT_CREATES,
        _NEEDS_VERSION,
        fields={"scheduling": struct(nodeSelector=_ATOMIC)},
    ),
    _kind(_RESOURCE, "DeviceClass", _CLUSTER, _GENERATION, _RETURNS_DELETED),
    _kind(_RESOURCE, "ResourceClaim", _RETURNS_DELETED, _status()),
    _kind(_RESOURCE, "ResourceClaimTemplate", _RETURNS_DELETED),
    _kind(_RESOURCE, "ResourceSlice", _CLUSTER, _GENERATION, _RETURNS_DELETED),
    _kind(_FLOW_CONTROL, "FlowSchema", _CLUSTER, _GENERATION, _status()),
    _kind(_FLOW_CONTROL, "PriorityLevelConfiguration", _CLUSTER, _GENERATION, _status()),
)

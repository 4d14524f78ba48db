"""CustomResourceDefinitions (CRDs), and the kind that each one defines."""

from collections.abc import Iterable

from lagproof.apiserver import status
from lagproof.apiserver.kinds import crd_schema, meta
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.shape import BOOL, OBJECT, STR, STRINGS, ListOf, always, now, struct
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import DNS_SUBDOMAIN, SERVICE_NAME, Field

CLEANUP_FINALIZER = "customresourcecleanup.apiextensions.k8s.io"

_NAMES = always(
    struct(plural=STR, singular=STR, kind=STR, listKind=STR, shortNames=STRINGS, categories=STRINGS)
)
_VERSION = struct(
    name=STR,
    served=always(BOOL),
    storage=always(BOOL),
    schema=struct(openAPIV3Schema=OBJECT),
    subresources=struct(status=OBJECT, scale=OBJECT),
    selectableFields=ListOf(struct(jsonPath=always(STR))),
)


def _default(crd: Json) -> None:
    spec = crd["spec"]
    spec.setdefault("conversion", {"strategy": "None"})
    if kind := spec["names"].get("kind"):
        meta.set_defaults(spec["names"], singular=kind.lower(), listKind=f"{kind}List")


def _establish(crd: Field, old: Json | None, others: Iterable[Json]) -> None:
    """Accept the CRD's names and mark it Established. Kubernetes does this after the write."""
    spec, state = crd.value["spec"], crd.value["status"]
    for other in (each["spec"] for each in others):
        same = other["group"] == spec.get("group")
        if same and other["names"]["kind"] == spec["names"].get("kind"):
            crd["spec"]["names"]["kind"].invalid("is in use in this group")
    state["acceptedNames"] = spec["names"]
    stored = [each.get("name") for each in spec.get("versions", ()) if each["storage"]]
    state["storedVersions"] = list(dict.fromkeys([*state.get("storedVersions", ()), *stored]))
    if old is None:
        reasons = {"NamesAccepted": "NoConflicts", "Established": "InitialNamesAccepted"}
        state["conditions"] = [
            {"type": name, "status": "True", "reason": reason, "lastTransitionTime": now()}
            for name, reason in reasons.items()
        ]


def _validate(crd: Field, old: Json | None) -> None:
    spec, name = crd["spec"], crd["metadata"]["name"]
    group, names = spec["group"], spec["names"]
    if group.required():
        group.matches(DNS_SUBDOMAIN)
        if "." not in group.value:
            group.invalid("must be a domain with at least one dot")
    if name.value != f"{names['plural'].value}.{group.value}":
        name.invalid("must be spec.names.plural, a dot, and spec.group")
    if names["plural"].required():
        names["plural"].matches(SERVICE_NAME)
    if names["kind"].required():
        names["kind"].with_value(names["kind"].value.lower()).matches(SERVICE_NAME)
    if spec["scope"].required():
        spec["scope"].one_of("Cluster", "Namespaced")
    if old:
        spec["scope"].unchanged(old["spec"]["scope"])
        names["kind"].unchanged(old["spec"]["names"]["kind"])

    versions = spec["versions"].value or ()
    if sum(version["storage"] for version in versions) != 1:
        spec["versions"].invalid("exactly one must be the storage version")
    elif [version["served"] for version in versions] != [each["storage"] for each in versions]:
        raise status.not_offered("conversion: serve the storage version, and no other")
    elif len(crd["status"]["storedVersions"].value) > 1:
        raise status.not_offered("conversion: keep the storage version")
    for version in spec["versions"]:
        if version["name"].required():
            version["name"].matches(SERVICE_NAME)
        root = version["schema"]["openAPIV3Schema"]
        if root.required():
            crd_schema.check(root)


CRD = Kind(
    name="CustomResourceDefinition",
    plural="customresourcedefinitions",
    group="apiextensions.k8s.io",
    namespaced=False,
    short_names=("crd", "crds"),
    categories=("api-extensions",),
    subresources=("status",),
    shape=meta.top_level(
        spec=always(
            struct(group=STR, scope=STR, names=_NAMES, versions=ListOf(_VERSION), conversion=OBJECT)
        ),
        status=always(
            struct(acceptedNames=_NAMES, storedVersions=STRINGS, conditions=meta.conditions())
        ),
    ),
    default=_default,
    allocate=_establish,
    validate=_validate,
    initial_status=lambda _: {},
    generation_fields=lambda crd: crd["spec"],
    update_needs_version=True,
)


def kind_defined_by(crd: Json) -> Kind:
    spec, names = crd["spec"], crd["spec"]["names"]
    version = next(each for each in spec["versions"] if each["storage"])
    root = version["schema"]["openAPIV3Schema"]
    selectable = [each["jsonPath"].lstrip(".") for each in version.get("selectableFields", ())]

    def default(obj: Json) -> None:
        crd_schema.normalise(obj, root, resource=True)

    def validate(obj: Field, old: Json | None) -> None:
        crd_schema.validate(obj, root, old)

    return Kind(
        name=names["kind"],
        plural=names["plural"],
        group=spec["group"],
        version=version["name"],
        namespaced=spec["scope"] == "Namespaced",
        short_names=tuple(names.get("shortNames", ())),
        categories=tuple(names.get("categories", ())),
        subresources=("status",) if "status" in version.get("subresources", ()) else (),
        selectors=dict.fromkeys(selectable, ""),
        shape=meta.top_level(),
        schema_shape=crd_schema.object_shape(root, resource=True),
        default=default,
        validate=validate,
        generation_fields=lambda obj: obj | {"metadata": None},
        update_needs_version=True,
        crd_name=crd["metadata"]["name"],
    )

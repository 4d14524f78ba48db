"""ServiceAccounts, and the roles and bindings that give them permissions."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field

from lagproof.kube.meta import Json, Model, Object, ObjectReference, Resource

_API_VERSION = "rbac.authorization.k8s.io/v1"


class ServiceAccount(Object, kw_only=True):
    resource = Resource("v1", "ServiceAccount", "serviceaccounts")

    automount_service_account_token: bool | None = None
    image_pull_secrets: list[ObjectReference] = []
    secrets: list[ObjectReference] = []


class PolicyRule(Model):
    api_groups: list[str] = []
    resources: list[str] = []
    verbs: list[str] = []
    resource_names: list[str] = []
    non_resource_urls: list[str] = field(default_factory=list, name="nonResourceURLs")


class Role(Object, kw_only=True):
    resource = Resource(_API_VERSION, "Role", "roles")

    rules: list[PolicyRule] = []


class ClusterRole(Object, kw_only=True):
    resource = Resource(_API_VERSION, "ClusterRole", "clusterroles", namespaced=False)

    rules: list[PolicyRule] = []
    aggregation_rule: Json | None = None


class RoleRef(Model, omit_defaults=False):
    kind: str
    name: str
    api_group: str = "rbac.authorization.k8s.io"


class Subject(Model):
    kind: str
    name: str
    namespace: str = ""
    api_group: str = ""


class RoleBinding(Object, kw_only=True):
    resource = Resource(_API_VERSION, "RoleBinding", "rolebindings")

    role_ref: RoleRef
    subjects: list[Subject] = []


class ClusterRoleBinding(Object, kw_only=True):
    resource = Resource(_API_VERSION, "ClusterRoleBinding", "clusterrolebindings", namespaced=False)

    role_ref: RoleRef
    subjects: list[Subject] = []

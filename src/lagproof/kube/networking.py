"""Ingresses and NetworkPolicies."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field

from lagproof.kube.meta import Json, Model, Object, Resource
from lagproof.kube.selectors import LabelSelector


class ServiceBackendPort(Model):
    number: int = 0
    name: str = ""


class IngressServiceBackend(Model):
    name: str
    port: ServiceBackendPort = field(default_factory=ServiceBackendPort)


class IngressBackend(Model):
    service: IngressServiceBackend | None = None
    resource: Json | None = None


class HTTPIngressPath(Model):
    path_type: str
    backend: IngressBackend
    path: str = ""


class HTTPIngressRuleValue(Model):
    paths: list[HTTPIngressPath]


class IngressRule(Model):
    host: str = ""
    http: HTTPIngressRuleValue | None = None


class IngressTLS(Model):
    hosts: list[str] = []
    secret_name: str = ""


class IngressSpec(Model):
    rules: list[IngressRule] = []
    tls: list[IngressTLS] = []
    default_backend: IngressBackend | None = None
    ingress_class_name: str | None = None


class Ingress(Object, kw_only=True):
    resource = Resource("networking.k8s.io/v1", "Ingress", "ingresses")

    spec: IngressSpec = field(default_factory=IngressSpec)
    status: Json = field(default_factory=dict)


class IPBlock(Model):
    cidr: str
    except_: list[str] = field(default_factory=list, name="except")


class NetworkPolicyPeer(Model):
    # An empty selector selects everything, so it differs from None.
    pod_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    ip_block: IPBlock | None = None


class NetworkPolicyPort(Model):
    port: int | str | None = None
    protocol: str = "TCP"
    end_port: int | None = None


class NetworkPolicyIngressRule(Model):
    ports: list[NetworkPolicyPort] = []
    from_: list[NetworkPolicyPeer] = field(default_factory=list, name="from")


class NetworkPolicyEgressRule(Model):
    ports: list[NetworkPolicyPort] = []
    to: list[NetworkPolicyPeer] = []


class NetworkPolicySpec(Model):
    pod_selector: LabelSelector = field(default_factory=LabelSelector)
    ingress: list[NetworkPolicyIngressRule] = []
    egress: list[NetworkPolicyEgressRule] = []
    policy_types: list[str] = []


class NetworkPolicy(Object, kw_only=True):
    resource = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")

    spec: NetworkPolicySpec = field(default_factory=NetworkPolicySpec)

import pytest

from lagproof.kube import LabelSelector, LabelSelectorRequirement, Node, ObjectMeta, Pod
from lagproof.runtime import Informer
from tests.support.objects import pod

SELECTORS = [
    {"labels": "app=web"},
    {"labels": " app == web , tier "},
    {"labels": "app!=web"},
    {"labels": "tier="},
    {"labels": "!tier"},
    {"labels": "app in (web, db),tier notin (front)"},
    {"labels": {"app": "db"}},
    {"labels": LabelSelector(match_expressions=[LabelSelectorRequirement("tier", "Exists")])},
    {"fields": "metadata.name!=a"},
    {"fields": "spec.nodeName="},
    {"fields": "spec.nodeName==one,status.phase=Pending", "labels": "app"},
]


async def test_an_informer_judges_its_selectors_as_the_server_does(api):
    pods = [
        await api.create(pod("a", {"app": "web", "tier": "front"}, nodeName="one")),
        await api.create(pod("b", {"app": "db", "tier": ""})),
        await api.create(pod("c", {})),
    ]
    for selector in SELECTORS:
        informer = Informer(api.client, Pod, namespace=api.namespace, **selector)
        selected = [each.metadata.name for each in await api.list(Pod, **selector)]
        expected = [each.metadata.name in selected for each in pods]
        assert [informer.selects(each) for each in pods] == expected, selector


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"namespace": ["one", "two"]}, True),
        ({"namespace": "two"}, False),
        ({"labels": "size>3"}, None),
        ({"fields": "spec.nodeName=a"}, None),
        ({"fields": r"metadata.name=a\,b"}, None),
        ({"fields": "spec.nodeName=a", "labels": "absent"}, False),
    ],
)
def test_it_says_when_it_cannot_tell(options, verdict):
    assert Informer(None, Pod, **options).selects(ObjectMeta("a", "one")) is verdict


def test_a_namespace_does_not_limit_a_cluster_wide_kind():
    assert Informer(None, Node, namespace="one").selects(ObjectMeta("a"))

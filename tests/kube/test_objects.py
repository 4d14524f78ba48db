import copy
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lagproof.kube import (
    Container,
    EndpointSlice,
    LabelSelector,
    LabelSelectorRequirement,
    Pod,
    Secret,
)


def manifest():
    containers = [{"name": name, "image": "v1", "tty": name} for name in "abc"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "labels": {"a": "1"}, "novel": 1},
        "spec": {"containers": containers, "priority": 7, "restartPolicy": "Always"},
        "novel": {"nested": [None]},
    }


def test_an_untouched_object_is_written_as_it_was_read():
    assert Pod.from_dict(manifest()).to_dict() == manifest()


def test_an_edit_changes_only_what_was_edited():
    pod, expected = Pod.from_dict(manifest()), manifest()
    pod.spec.containers[1].image = expected["spec"]["containers"][1]["image"] = "v2"
    pod.status.pod_ip, expected["status"] = "10.0.0.1", {"podIP": "10.0.0.1"}
    pod.metadata.labels.clear()
    del expected["metadata"]["labels"]
    assert pod.to_dict() == expected


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, msgspec.structs.replace])
def test_a_copy_keeps_unknown_fields(clone):
    assert clone(Pod.from_dict(manifest())).to_dict() == manifest()


@given(st.lists(st.sampled_from("abcxy"), unique=True), st.sets(st.sampled_from("abc")))
def test_unknown_fields_follow_their_list_item(names, edited):
    pod = Pod.from_dict(manifest())
    known = {each.name: each for each in pod.spec.containers}
    for name in edited:
        known[name].image = "v2"
    pod.spec.containers = [known.get(name, Container(name)) for name in names]
    written = pod.to_dict()["spec"].get("containers", [])
    assert [each.get("tty") for each in written] == [n if n in known else None for n in names]


def test_an_item_with_no_identity_keeps_unknown_fields_when_edited_in_place():
    source = {"prefix": "A", "secretRef": {"name": "s"}, "novel": 1}
    pod = Pod.from_dict({"spec": {"containers": [{"name": "a", "envFrom": [source]}]}})
    pod.spec.containers[0].env_from[0].prefix = "B"
    assert pod.to_dict()["spec"]["containers"][0]["envFrom"] == [source | {"prefix": "B"}]


def test_null_reads_as_absent():
    empty = EndpointSlice.from_dict({"addressType": "IPv4", "endpoints": None, "ports": None})
    assert (empty.endpoints, empty.ports) == ([], [])


def test_a_wrong_type_names_its_field():
    with pytest.raises(msgspec.ValidationError, match=r"spec\.nodeName"):
        Pod.from_dict({"spec": {"nodeName": 5}})


def test_a_secret_is_decoded_but_not_shown():
    secret = Secret.from_dict({"metadata": {"name": "s"}, "data": {"key": "aHVudGVyMg=="}})
    assert secret.data == {"key": b"hunter2"}
    assert repr(secret) == "<Secret s unsaved>"


@pytest.mark.parametrize(
    ("operator", "values", "text", "matching"),
    [
        ("In", ["1", "3"], "a in (1,3)", [{"a": "1"}]),
        ("NotIn", ["1"], "a notin (1)", [{}, {"a": "2"}]),
        ("Exists", [], "a", [{"a": "1"}, {"a": "2"}]),
        ("DoesNotExist", [], "!a", [{}]),
    ],
)
def test_selector_operators(operator, values, text, matching):
    selector = LabelSelector(match_expressions=[LabelSelectorRequirement("a", operator, values)])
    assert str(selector) == text
    assert [each for each in ({}, {"a": "1"}, {"a": "2"}) if selector.matches(each)] == matching


def test_the_package_imports_nothing_else_of_ours():
    code = "import sys, lagproof.kube; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("lagproof.")} == {"kube"}

"""A field that the model lacks follows its own list item, or the write raises."""

import copy
import pickle
from dataclasses import dataclass

import msgspec
import pytest
from hypothesis import find, given
from hypothesis import strategies as st

from lagproof.kube import AmbiguousEdit, Container, Model, Object, Pod, Resource
from lagproof.runtime.copying import detached


class Port(Model):
    port: int


class Rule(Model):
    ports: list[Port] = []  # noqa: RUF012
    name: str = ""


class Policy(Object, kw_only=True):
    resource = Resource("example.com/v1", "Policy", "policies")

    rules: list[Rule]


def policy(*ports, names=("", "", "", "")):
    rules = [
        {"from": f"rule {n}", "name": names[n], "ports": [{"port": port, "from": f"port {n}"}]}
        for n, port in enumerate(ports)
    ]
    return Policy.from_dict({"rules": rules})


def sources(obj):
    return [rule.get("from") for rule in obj.to_dict()["rules"]]


positions = st.integers(0, 3)
names = st.sampled_from(["", "a", "b"])
kinds_of_edit = st.sampled_from(["delete", "move", "rename", "edit", "add", "swap ports"])
scenarios = st.tuples(
    st.lists(st.integers(1, 2), min_size=1, max_size=4),  # So few values that items look alike.
    st.lists(names, min_size=4, max_size=4),
    st.lists(st.tuples(kinds_of_edit, positions, positions, names), max_size=5),
    st.sampled_from([copy.copy, copy.deepcopy, detached, lambda o: pickle.loads(pickle.dumps(o))]),
)


def follows_its_items(scenario, *, by_identity=True):
    ports, names, edits, clone = scenario
    obj = policy(*ports, names=names)
    rules, added = obj.rules, []
    origin = {id(rule): f"rule {n}" for n, rule in enumerate(rules)}
    origin |= {id(rule.ports[0]): f"port {n}" for n, rule in enumerate(rules)}
    keep_alive = [*rules, *(rule.ports[0] for rule in rules)]
    for edit, first, second, name in edits:
        if edit == "add":
            added.append(Rule([Port(7)], f"new {len(added)}" if name else ""))
            rules.insert(first, added[-1])
        elif rules:
            one, other = rules[first := first % len(rules)], rules[second % len(rules)]
            if edit == "delete":
                del rules[first]
            elif edit == "move":
                rules.insert(second, rules.pop(first))
            elif edit == "rename" and id(one) in origin:
                one.name = name
            elif edit == "edit" and id(one.ports[0]) in origin:
                one.ports[0].port = second
            elif edit == "swap ports":
                one.ports, other.ports = other.ports, one.ports
    expected = [(origin.get(id(rule)), origin.get(id(rule.ports[0]))) for rule in rules]
    if not by_identity:
        obj._items = []
    try:
        written = clone(obj).to_dict()
    except AmbiguousEdit:
        return bool(added) or not by_identity  # Edits of existing items are never ambiguous.
    assert keep_alive
    assert Policy.from_dict(written).rules == rules
    found = [(rule.get("from"), rule["ports"][0].get("from")) for rule in written["rules"]]
    return found == expected


@given(scenarios)
def test_undeclared_fields_follow_their_items_through_any_edits(scenario):
    assert follows_its_items(scenario)


def test_control_matching_by_value_gives_fields_to_the_wrong_item():
    assert find(scenarios, lambda scenario: not follows_its_items(scenario, by_identity=False))


def test_deleting_one_of_two_rules_that_look_alike_keeps_the_other():
    obj = policy(5432, 5432)
    del obj.rules[0]
    assert sources(obj) == ["rule 1"]


def test_a_new_item_that_may_be_a_copy_raises():
    obj = policy(5432, 5432)
    obj.rules[0] = Rule([Port(5432)])
    with pytest.raises(AmbiguousEdit, match=r"\$\.rules\[0\]"):
        obj.to_dict()


def test_a_list_with_nothing_undeclared_can_be_replaced():
    obj = Policy.from_dict({"rules": [{"ports": [{"port": 1}], "name": ""}]})
    obj.rules = [Rule([Port(2)])]
    assert obj.to_dict()["rules"] == [{"ports": [{"port": 2}]}]


def hardened_pod():
    container = {"name": "a", "image": "v1", "novel": 1}
    return Pod.from_dict({"spec": {"containers": [container]}})


def test_a_container_keeps_its_fields_when_renamed_moved_or_replaced_under_its_name():
    renamed, moved, replaced = hardened_pod(), hardened_pod(), hardened_pod()
    renamed.spec.containers[0].name = "b"
    moved.spec.init_containers.append(moved.spec.containers.pop())
    replaced.spec.containers = [Container("a", "v2")]
    assert renamed.to_dict()["spec"]["containers"][0]["novel"] == 1
    assert moved.to_dict()["spec"]["initContainers"][0]["novel"] == 1
    assert replaced.to_dict()["spec"]["containers"][0]["novel"] == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda c: msgspec.structs.replace(c, image="v2")])
def test_a_renamed_copy_of_a_container_raises(clone):
    pod = hardened_pod()
    pod.spec.containers[0] = clone(pod.spec.containers[0])
    pod.spec.containers[0].name = "b"
    with pytest.raises(AmbiguousEdit):
        detached(pod).to_dict()


@dataclass
class Plain:
    port: int


class Nested(Object, kw_only=True):
    resource = Policy.resource

    groups: dict[str, list[list[Plain]] | None]


def test_lists_within_dicts_and_lists_are_followed_too():
    obj = Nested.from_dict(
        {"groups": {"a": [[{"port": 1, "x": 1}, {"port": 1, "x": 2}]], "b": None}}
    )
    del obj.groups["a"][0][0]
    assert obj.to_dict()["groups"] == {"a": [[{"port": 1, "x": 2}]], "b": None}

"""Working on the changes alone gives what working on everything would."""

from hypothesis import given, settings
from hypothesis import strategies as st

from lagproof.kube import Key, Service
from lagproof.proxy import Frontend
from lagproof.proxy.ruleset import Ruleset
from lagproof.proxy.table import routes_of
from lagproof.proxy.tracker import RouteTracker
from tests.proxy.changes import change
from tests.proxy.rig import PODS, endpoint, service, slice_of


def named(obj, name):
    obj.metadata.name = name
    return obj


names = st.sampled_from(["web", "db"])
services = st.builds(
    service,
    names,
    st.sampled_from(["10.96.0.1", "10.96.0.2"]),
    type=st.sampled_from(["NodePort"]),
    sessionAffinity=st.sampled_from(["None", "ClientIP"]),
    externalTrafficPolicy=st.sampled_from(["Cluster", "Local"]),
)
endpoints = st.lists(st.builds(endpoint, st.sampled_from("abc"), st.sampled_from(["here", "far"])))
slices = st.builds(
    lambda listed, owner, name: named(slice_of(*listed, owner=owner), name), endpoints, names, names
)


@settings(max_examples=60)
@given(st.lists(st.lists(st.tuples(services | slices, st.booleans()), max_size=4), max_size=6))
def test_any_history_ends_in_the_rules_of_its_last_state(syncs):
    view, rules, stored = RouteTracker("here", log_unsupported=False), Ruleset("t", PODS), {}
    kernel = set(rules.objects)
    for steps in syncs:
        for obj, delete in steps:
            key = type(obj), obj.metadata.name
            old, new = stored.pop(key, None), None if delete else obj
            if old or new:
                learn = view.on_service if isinstance(obj, Service) else view.on_slice
                learn(change(old, new))
            if new:
                stored[key] = new
        added, removed, _ = rules.update(view.take_changes().items())
        assert kernel >= set(removed)
        assert kernel.isdisjoint(added)
        kernel = kernel - set(removed) | set(added)

        anew = Ruleset("t", PODS)
        for (kind, name), obj in stored.items():
            if kind is Service:
                own = [each for each in stored.values() if name in each.metadata.labels.values()]
                anew.update(routes_of(obj, own, "here").items())
        assert kernel == set(anew.objects)
        assert len({obj[:2] for obj in kernel}) == len(kernel)  # No key is there twice.


def test_a_change_touches_its_own_service_alone():
    view, stranger = RouteTracker("", log_unsupported=False), slice_of("a")
    stranger.metadata.namespace = "other"
    for name in ("web", "db"):
        view.on_service(change(None, service(name)))
    assert len(view.take_changes()) == 2
    view.on_slice(change(None, stranger))
    assert view.take_changes() == {}
    view.on_slice(change(None, slice_of("a")))
    assert list(view.take_changes()) == [Frontend(Key("default", "web"), 80)]


def test_what_is_left_out_is_reported_once(caplog):
    view, odd = RouteTracker("", log_unsupported=True), service(externalIPs=["192.0.2.1"])
    view.on_service(change(None, odd))
    view.take_changes()
    view.on_slice(change(None, slice_of("a")))
    view.take_changes()
    assert caplog.messages == ["Service default/web: not supported, so left out: externalIPs"]

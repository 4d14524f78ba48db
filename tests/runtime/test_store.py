import gc
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lagproof.kube import ConfigMap, Key, Pod
from lagproof.runtime import ConsistencyStore, Entry, MalformedVersion, StaleCache, Store

OWNER = Key("ns", "owner")
MAPS = ConfigMap.resource


def entry(name, version, uid=None, **metadata):
    metadata |= {"name": name, "resourceVersion": str(version), "uid": uid or name}
    return Entry.parse(ConfigMap, json.dumps({"metadata": metadata, "novel": 1}).encode())


def store_at(version, *entries):
    store = Store(ConfigMap)
    store.replace(entries, str(version))
    return store


def test_an_entry_drops_managed_fields_and_nothing_else():
    body = entry("a", 1, managedFields=[{"manager": "kubectl"}]).decode().to_dict()
    assert body["metadata"] == {"name": "a", "resourceVersion": "1", "uid": "a"}
    assert body["novel"] == 1


def test_a_reader_cannot_corrupt_the_cache():
    store = store_at(1, entry("a", 1))
    store.get(Key("", "a")).metadata.labels["corruptt"] = "yes"
    assert store.objects()[0].metadata.labels == store.entries()[0].metadata.labels == {}


def test_a_relist_reports_the_difference_with_deletions_first():
    store = store_at(4, *(entry(name, 1) for name in ("same", "edited", "gone", "reborn")))
    fresh = [entry("new", 5), entry("same", 1), entry("edited", 6), entry("reborn", 7, "other")]
    changes = store.replace(fresh, "9")
    assert [(c.key.name, c.old is not None, c.new is not None) for c in changes] == [
        ("gone", True, False),
        ("reborn", True, False),
        ("new", False, True),
        ("edited", True, True),
        ("reborn", False, True),
    ]


def test_whoever_waits_for_a_version_finds_its_objects():
    store, found = store_at(9), []
    store.call_at("10", lambda: found.append(len(store)))
    store.advance("9")
    assert found == []
    store.replace([entry("a", 12), entry("b", 3)], "12")
    store.advance("13")
    assert found == [2]


OPERATIONS = st.tuples(
    st.sampled_from(["put", "remove", "replace"]), st.sampled_from("abc"), st.sampled_from("xy")
)


@given(st.lists(OPERATIONS))
def test_an_index_always_agrees_with_the_contents(operations):
    store = Store(ConfigMap, {"colour": lambda each: each.metadata.labels.values()})
    for version, (operation, name, colour) in enumerate(operations, 1):
        subject = entry(name, version, labels={"one": colour, "two": colour})
        if operation == "replace":
            store.replace([subject], str(version))
        else:
            getattr(store, operation)(subject)
        for colour in "xy":
            expected = [e for e in store.entries() if e.metadata.labels["one"] == colour]
            assert store.indexed("colour", colour) == expected
        assert store.resource_version == str(version)


def is_ready(writes, owner=OWNER, uid=None):
    try:
        writes.ensure_ready(owner, uid)
    except StaleCache:
        return False
    return True


def test_an_owner_waits_for_its_highest_write_and_holds_up_no_other():
    store = store_at(8)
    writes = ConsistencyStore([store])
    for version in ("10", "9"):
        writes.wrote_at(OWNER, "uid", MAPS, version)
    store.advance("9")
    with pytest.raises(StaleCache, match="configmaps cache is at '9' and must reach 10"):
        writes.ensure_ready(OWNER)
    assert is_ready(writes, Key("ns", "another"))
    store.advance("10")
    assert is_ready(writes)
    assert len(writes) == 0


def test_a_cache_that_was_never_filled_is_stale():
    writes = ConsistencyStore([Store(ConfigMap)])
    writes.wrote_at(OWNER, "uid", MAPS, "1")
    assert not is_ready(writes)


def test_a_write_to_an_uncached_kind_is_not_awaited():
    writes = ConsistencyStore([store_at(1)])
    writes.wrote_at(OWNER, "uid", Pod.resource, "5")
    assert is_ready(writes)


def test_records_belong_to_one_uid():
    writes = ConsistencyStore([store_at(1)])
    writes.wrote_at(OWNER, "first", MAPS, "5")
    writes.clear(OWNER, "second")
    assert not is_ready(writes, uid="first")
    writes.wrote_at(OWNER, "second", MAPS, "1")
    assert is_ready(writes)
    writes.wrote_at(OWNER, "first", MAPS, "5")
    assert is_ready(writes, uid="second")
    writes.wrote_at(OWNER, "first", MAPS, "5")
    writes.clear(OWNER, "first")
    assert is_ready(writes)


@pytest.mark.parametrize("gone", [True, False])
def test_a_deletion_is_awaited_by_uid(gone):
    store, target = store_at(1), entry("a", 2)
    writes = ConsistencyStore([store])
    writes.deleted(OWNER, "uid", MAPS, target.metadata, gone=gone)
    assert not is_ready(writes), "absent only because its creation has not arrived"
    store.put(target)
    store.advance("50")
    assert not is_ready(writes)
    store.put(entry("a", 51, deletionTimestamp="2030-01-01T00:00:00Z"))
    assert is_ready(writes) is not gone
    store.put(entry("a", 52, uid="same-name"))
    assert is_ready(writes)


@pytest.mark.parametrize("version", ["", "0", "01", "-1", "1e3", "abc", "²"])
def test_a_malformed_version_never_counts_as_fresh(version):
    with pytest.raises(MalformedVersion):
        ConsistencyStore([store_at(1)]).wrote_at(OWNER, "uid", MAPS, version)


MANAGED = '"managedFields":[{"manager":"m"}]'


@pytest.mark.parametrize(
    "source",
    [
        '{"metadata":{"name":"a",MANAGED},"x":1}',
        '{"metadata":{"name":"a",MANAGED,"uid":"u"}}',
        '{"metadata":{MANAGED,"name":"a"}}',
        '{"metadata":{"name":"a","labels":null,MANAGED}}',
        '{"embedded":{"name":"b",MANAGED},"metadata":{"name":"a",MANAGED}}',
        '{"embedded":{"name":"b",MANAGED},"metadata":{MANAGED,"name":"a"}}',
        '{"metadata":{"name":"a",MANAGED},"embedded":{"name":"b",MANAGED}}',
        '{"metadata":{"name":"a"},"embedded":{"name":"b",MANAGED}}',
        '{"metadata":{"name":"a","generation":"unfit",MANAGED}}',
    ],
)
def test_only_the_objects_own_managed_fields_are_cut(source):
    source = source.replace("MANAGED", MANAGED)
    expected = json.loads(source)
    expected["metadata"].pop("managedFields", None)
    parsed = Entry.parse(ConfigMap, source.encode())
    assert json.loads(parsed.raw) == expected
    assert parsed.metadata.name == "a"


def test_an_entry_shows_no_contents():
    assert "hunter2" not in repr(entry("a", 1, annotations={"last-applied": "hunter2"}))


def test_a_relist_notices_a_version_that_was_given_out_twice():
    store = store_at(5, entry("a", 5, labels={"history": "lost"}))
    [change] = store.replace([entry("a", 5, labels={"history": "restored"})], "5")
    assert change.new.metadata.labels == {"history": "restored"}


def test_a_cancelled_wait_is_not_called_and_not_kept():
    store, called = store_at(1), []
    store.call_at("5", lambda: called.append("kept"))
    for _ in range(100):
        store.call_at("4", lambda: called.append("cancelled"))()
    assert len(store._shard("")._due) <= 2
    store.advance("5")
    assert called == ["kept"]


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="it tracks every dict, and works in steps")
def test_cached_objects_give_the_garbage_collector_no_work():
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": "uid"}
    metadata = {"labels": {"a": "b"}, "finalizers": ["held"], "ownerReferences": [owner]}
    gc.collect()
    before = len(gc.get_objects())
    store = store_at(1, *(entry(f"map-{number}", 1, **metadata) for number in range(1000)))
    gc.collect()
    assert len(gc.get_objects()) - before < 500
    assert store.entries()[0].metadata == store.objects()[0].metadata


def test_pods_of_one_workload_share_only_what_is_equal():
    def metadata(name, owner="a", namespace="one", **fields):
        reference = {"apiVersion": "v1", "kind": "Pool", "name": "web", "uid": owner}
        identity = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}
        shared = {"generateName": "web-", "labels": {"app": "web"}, "ownerReferences": [reference]}
        return identity | shared | fields

    documents = [
        metadata("first"),
        metadata("copy"),
        metadata("relabelled", labels={"app": "debug"}, annotations={"note": "x"}),
        metadata("elsewhere", namespace="two"),
        metadata("adopted", owner="b"),
    ]
    sources = [json.dumps({"metadata": each}).encode() for each in documents]
    store = Store(Pod)
    store.replace([Entry.parse(Pod, each) for each in sources], "1")
    cached = [each.metadata for each in store.entries()]
    assert cached == [Pod.from_json(each).metadata for each in sources]
    assert cached[0].labels is cached[1].labels

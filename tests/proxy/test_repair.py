"""What is written, and what happens when that fails or someone else writes too."""

import re

from lagproof.kube import EndpointSlice, Service
from tests.proxy.rig import HOSTS, WEB, isolated, running_rig, service, sh, slice_of

A, B, C = (HOSTS[name] for name in "abc")
ENDPOINTS = "ip lagproof cluster-ip-tcp-endpoints"
PICK = "ip lagproof cluster-ip-tcp-pick-1"
INTERFERENCE = [
    "delete table ip lagproof",
    "flush table ip lagproof",
    f"flush chain {PICK}",
    f"replace rule {PICK} handle HANDLE ip protocol tcp dnat to {B}:8080",
    f"delete rule {PICK} handle HANDLE",
    "insert rule ip lagproof services drop",
    "add chain ip lagproof prerouting { type nat hook prerouting priority -100; policy drop; }",
    "add chain ip lagproof stranger { type filter hook forward priority 0; policy drop; }",
    "add table ip lagproof { flags dormant; }",
    f"flush map {ENDPOINTS}",
    f"delete element ip lagproof cluster-ip-tcp {{ {WEB} . 80 }}",
    f"flush map {ENDPOINTS}; add element {ENDPOINTS} {{ {WEB} . 80 . 0 : {B} . 8080 }}",
    "add element ip lagproof node-port-tcp { 22 : drop }",
]


def table():
    """In no order, since the kernel keeps none."""
    return sorted(sh("nft list table ip lagproof").replace(",", "").split())


def interfere(command):
    handle = re.search(r"dnat .* # handle (\d+)", sh(f"nft -a list chain {PICK}"))[1]
    sh(f"nft '{command.replace('HANDLE', handle)}'")


@isolated
async def test_each_kind_of_interference_is_found_and_undone():
    async with running_rig() as rig:
        await rig.put(service(), slice_of("a"))
        sound = table()
        for command in INTERFERENCE:
            interfere(command)
            assert await rig.dataplane.repair(), command
            assert table() == sound, command
            assert await rig.ask("c") == f"a {C}"
            assert not await rig.dataplane.repair()


@isolated
async def test_the_loop_repairs_periodically():
    async with running_rig(sync_period=0.1) as rig:
        await rig.put(service(), slice_of("a"))
        sh("nft flush table ip lagproof")
        await rig.repairs.get()
        assert await rig.ask("c") == f"a {C}"


@isolated
async def test_a_later_sync_does_not_hide_interference():
    async with running_rig() as rig:
        await rig.put(service(), slice_of("a"))
        sh("nft flush chain ip lagproof services")
        await rig.put(slice_of("a", "b"))
        assert await rig.dataplane.repair() == "chain services was changed"


@isolated
async def test_an_edit_just_after_a_write_is_not_taken_for_the_original():
    async with running_rig() as rig:
        await rig.put(service())
        settle = rig.dataplane.settle

        async def edit_first():
            sh(f"nft flush chain {PICK}")
            return await settle()

        rig.dataplane.settle = edit_first
        await rig.put(slice_of("a"))
        await rig.dataplane.repair()
        assert await rig.ask("c") == f"a {C}"


@isolated
async def test_a_check_reads_the_table_only_after_anothers_transaction_and_harms_no_other():
    async with running_rig() as rig:
        await rig.put(service(sessionAffinity="ClientIP", type="NodePort"), slice_of("a", "b"))
        await rig.ask("c")
        writes, listings = len(rig.scripts), rig.listings
        assert not await rig.dataplane.repair()
        assert rig.listings == listings
        sh("nft 'add table ip other; add chain ip other theirs; add rule ip other theirs accept'")
        other = sh("nft list table ip other")
        assert not await rig.dataplane.repair()
        assert (len(rig.scripts), rig.listings) == (writes, listings + 1)
        sh("nft delete table ip lagproof")
        assert await rig.dataplane.repair()
        await rig.dataplane.remove()
        assert sh("nft list ruleset") == other


@isolated
async def test_a_sync_is_one_transaction_that_names_only_what_changed():
    async with running_rig() as rig:
        await rig.put(service("db", "10.96.0.81"), slice_of("b", owner="db"))
        empty = table()
        await rig.put(service(sessionAffinity="ClientIP"), slice_of("a"))
        rig.scripts.clear()
        await rig.put(slice_of("a", "c"))
        (script,) = rig.scripts
        assert WEB in script
        assert "10.96.0.81" not in script
        await rig.delete(EndpointSlice)
        await rig.delete(Service)
        assert table() == empty


@isolated
async def test_a_failed_sync_leaves_the_old_rules_and_is_tried_again():
    async with running_rig() as rig:
        await rig.put(service(), slice_of("a"))
        rig.spoil = "delete chain ip lagproof absent\n"  # The kernel refuses the last line.
        mark = await rig.store(slice_of("b"))
        for _ in range(2):
            await rig.failures.get()
            assert await rig.ask("c") == f"a {C}"
            assert [to.ip for to in rig.route().internal] == [A]
        rig.spoil = ""
        await rig.until_synced(mark)
        assert await rig.ask("c") == f"b {C}"
        assert [to.ip for to in rig.route().internal] == [B]


@isolated
async def test_a_change_to_a_removed_table_brings_all_of_it_back():
    async with running_rig() as rig:
        await rig.put(service(), slice_of("a"))
        sh("nft delete table ip lagproof")
        await rig.put(service("db", "10.96.0.81"))
        assert await rig.ask("c") == f"a {C}"

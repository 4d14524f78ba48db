"""Real packets through the kernel's rules."""

import asyncio

import pytest

from lagproof.kube import Key, Service
from lagproof.proxy import conntrack
from tests.proxy.rig import (
    DRAINING,
    HOSTS,
    NODE,
    NODE_PORT,
    SILENT,
    WEB,
    endpoint,
    isolated,
    running_rig,
    service,
    sh,
    slice_of,
    talk_on,
)

C, OUTSIDE = HOSTS["c"], HOSTS["outside"]
PORT = (NODE, NODE_PORT)
both_protocols = pytest.mark.parametrize("protocol", ["TCP", "UDP"])
with_and_without_clearing = pytest.mark.parametrize("clearing", [True, False])


@both_protocols
@isolated
async def test_who_is_reached_and_whom_they_see(protocol):
    async with running_rig() as rig:
        await rig.put(service(protocol=protocol, type="NodePort"))
        await rig.put(slice_of("a", "b", protocol=protocol))
        masqueraded = {f"a {NODE}", f"b {NODE}"}
        assert await rig.reached("c", protocol=protocol) == {f"a {C}", f"b {C}"}
        assert await rig.reached("a", protocol=protocol) == {f"a {NODE}", f"b {HOSTS['a']}"}
        for host in ("node", "outside"):
            assert await rig.reached(host, protocol=protocol) == masqueraded
        for host in ("node", "outside", "c"):
            assert await rig.reached(host, PORT, protocol) == masqueraded
        assert await rig.ask("node", ("127.0.0.1", NODE_PORT), protocol) == "refused"


@isolated
async def test_with_no_cluster_cidr_a_client_keeps_its_address():
    async with running_rig(cluster_cidr="") as rig:
        await rig.put(service(), slice_of("a"))
        assert await rig.ask("outside") == f"a {OUTSIDE}"
        assert await rig.ask("a") == f"a {NODE}"


@both_protocols
@isolated
async def test_terminating_pods_serve_last_and_then_connections_are_refused(protocol):
    async with running_rig() as rig:
        await rig.put(service(protocol=protocol, type="NodePort"))
        await rig.put(slice_of(endpoint("a", **DRAINING), "b", protocol=protocol))
        assert await rig.reached("c", protocol=protocol) == {f"b {C}"}
        await rig.put(slice_of(endpoint("a", **DRAINING), protocol=protocol))
        assert await rig.reached("c", protocol=protocol) == {f"a {C}"}
        await rig.put(slice_of(protocol=protocol))
        assert await rig.ask("c", protocol=protocol) == "refused"
        assert await rig.ask("outside", PORT, protocol) == "refused"
        if protocol == "TCP":
            assert await rig.reached("node") == await rig.reached("c") == {"refused"}


@isolated
async def test_the_internal_policy_local():
    async with running_rig() as rig:
        await rig.put(service(internalTrafficPolicy="Local", type="NodePort"))
        await rig.put(slice_of("a", endpoint("b", "there")))
        assert await rig.reached("c") == {f"a {C}"}
        assert await rig.reached("outside", PORT) == {f"a {NODE}", f"b {NODE}"}
        await rig.put(slice_of(endpoint("a", **DRAINING), endpoint("b", "there")))
        assert await rig.reached("c") == {f"a {C}"}
        await rig.put(slice_of(endpoint("b", "there")))
        assert await rig.ask("c", timeout=0.2) == "silence"


@isolated
async def test_the_external_policy_local():
    async with running_rig() as rig:
        await rig.put(service(externalTrafficPolicy="Local", type="NodePort"))
        await rig.put(slice_of("a", endpoint("b", "there")))
        assert await rig.reached("outside", PORT) == {f"a {OUTSIDE}"}
        assert await rig.reached("c", PORT) == await rig.reached("c") == {f"a {C}", f"b {C}"}
        assert await rig.reached("node", PORT) == {f"a {NODE}", f"b {NODE}"}
        await rig.put(slice_of(endpoint("b", "there")))
        assert await rig.ask("outside", PORT, timeout=0.2) == "silence"


@both_protocols
@isolated
async def test_a_client_sticks_to_its_pod_until_that_goes(protocol):
    async with running_rig() as rig:
        await rig.put(service(protocol=protocol, sessionAffinity="ClientIP", type="NodePort"))
        await rig.put(slice_of("a", protocol=protocol))
        assert await rig.ask("c", protocol=protocol) == f"a {C}"
        await rig.put(slice_of("a", "b", protocol=protocol))
        assert await rig.reached("c", protocol=protocol) == {f"a {C}"}
        assert await rig.reached("c", PORT, protocol) == {f"a {NODE}"}
        await rig.put(slice_of("b", protocol=protocol))
        assert await rig.ask("c", protocol=protocol) == f"b {C}"
        await rig.put(slice_of("a", "b", protocol=protocol))
        sh("nft flush chain ip lagproof services")
        assert await rig.dataplane.repair()
        assert f"{C} expires" in sh("nft list table ip lagproof")
        assert await rig.reached("c", protocol=protocol) == {f"b {C}"}


@isolated
async def test_a_service_can_be_given_another_address():
    addresses = {Key("default", "web"): "10.97.0.80"}
    async with running_rig(table="node-2", addresses=addresses, node_ports=False) as rig:
        await rig.put(service(type="NodePort"), slice_of("a"))
        assert await rig.ask("c", ("10.97.0.80", 80)) == f"a {C}"
        assert await rig.ask("c", PORT) == "refused"
        assert WEB not in sh("nft list table ip node-2")


def set_clearing(clearing):
    if not clearing:
        conntrack.clear = lambda *_: 0  # Only this test's process sees it.


@with_and_without_clearing
@pytest.mark.parametrize("to", [(WEB, 80), PORT], ids=["cluster IP", "node port"])
@isolated
async def test_a_udp_flow_leaves_a_pod_that_no_longer_serves(clearing, to):
    set_clearing(clearing)
    async with running_rig() as rig:

        async def answerer():
            return (await rig.ask("c", to, "UDP", port=5000))[0]

        await rig.put(service(protocol="UDP", type="NodePort"), slice_of("a", protocol="UDP"))
        assert await answerer() == "a"
        await rig.put(slice_of(endpoint("a", **DRAINING), "b", protocol="UDP"))
        assert await answerer() == "a"
        await rig.put(slice_of("b", protocol="UDP"))
        assert await answerer() == ("b" if clearing else "a")


@with_and_without_clearing
@isolated
async def test_a_udp_flow_from_before_the_service_finds_it(clearing):
    set_clearing(clearing)
    async with running_rig() as rig:
        await rig.put(service("other", "10.96.0.81"), slice_of("a", owner="other"))
        assert await rig.ask("c", protocol="UDP", port=5000, timeout=0.1) == "silence"
        await rig.put(slice_of("a", protocol="UDP"), service(protocol="UDP"))
        answer = await rig.ask("c", protocol="UDP", port=5000, timeout=10 if clearing else 0.2)
        assert answer == (f"a {C}" if clearing else "silence")


@with_and_without_clearing
@isolated
async def test_an_unanswered_connect_does_not_spoil_its_source_port(clearing):
    set_clearing(clearing)
    async with running_rig() as rig:
        await rig.put(service(), slice_of(SILENT))
        assert await rig.ask("c", port=5000, timeout=0.1) == "silence"
        await rig.put(slice_of("a"))
        answer = await rig.ask("c", port=5000, timeout=10 if clearing else 0.2)
        assert answer == (f"a {C}" if clearing else "silence")


@isolated
async def test_established_connections_and_unrelated_flows_are_left_alone():
    async with running_rig() as rig:
        await rig.put(service(), slice_of("a"))
        connection = rig.socket("c")
        await asyncio.get_running_loop().sock_connect(connection, (WEB, 80))
        assert await talk_on(connection) == f"a {C}"
        rig.socket("c", "UDP").sendto(b"?", (OUTSIDE, NODE_PORT))
        await rig.put(service("dns", "10.96.0.81", "UDP", type="NodePort"))
        for endpoints in (["b"], []):
            await rig.put(slice_of(*endpoints))
            assert await talk_on(connection) == f"a {C}"
        sh("nft flush table ip lagproof")
        assert await rig.dataplane.repair()
        await rig.delete(Service)
        assert await talk_on(connection) == f"a {C}"
        assert f"dport={NODE_PORT}" in sh("conntrack -L -p udp")


@isolated
async def test_a_passing_flow_is_left_alone_where_any_address_may_be_bound():
    async with running_rig() as rig:
        sh("echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind")  # As keepalived needs.
        await rig.put(service())
        for ip in (OUTSIDE, NODE):
            rig.socket("c", "UDP").sendto(b"?", (ip, NODE_PORT))
        await rig.put(service("dns", "10.96.0.81", "UDP", type="NodePort"))
        (flow,) = sh("conntrack -L -p udp").splitlines()
        assert f"dst={OUTSIDE}" in flow

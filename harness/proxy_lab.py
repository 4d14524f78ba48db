"""A real API server and either service proxy, in a network namespace of their own.

What reached the kernel, and when, is taken from the kernel's own notifications.
"""

import asyncio
import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from harness.real_cluster import PROGRAMS, cluster
from lagproof.kube import Client, EndpointSlice, Node
from lagproof.proxy import netfilter_socket

PROXIES = ("lagproof", "kube-proxy")
METRICS_PORT = 10249
SYNCS = "kubeproxy_sync_proxy_rules_duration_seconds_count"
NFTABLES_GROUP, NEW_GENERATION = 1 << 6, 10 << 8 | 15


def run_isolated(main):
    """Starts this program again in a new namespace, and there runs `main(lab)`."""
    if os.geteuid() or not (PROGRAMS / "kube-proxy").exists():
        sys.exit("this needs root, and `tools/real-cluster install`")
    here = os.readlink("/proc/self/ns/net")
    if os.environ.setdefault("PROXY_LAB_STARTED_IN", here) == here:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.orig_argv[1:]])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this network namespace is not a new one: unset PROXY_LAB_STARTED_IN")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    async def connected(folder):
        async with Client.from_kubeconfig(folder / "kubeconfig") as client:
            status = {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}
            await client.create(Node.from_dict({"metadata": {"name": "node"}, "status": status}))
            return await main(ProxyLab(client, folder))

    with cluster(Path(tempfile.mkdtemp(prefix="lagproof-proxy-")), "--api-only") as kubeconfig:
        return asyncio.run(connected(kubeconfig.parent))


def endpoints(addresses):
    """About one in a hundred is on the proxy's own node, as in a cluster of a hundred."""
    nodes = ("other" if int(ipaddress.ip_address(each)) % 100 else "node" for each in addresses)
    return [
        {"addresses": [ip], "nodeName": node} for ip, node in zip(addresses, nodes, strict=True)
    ]


class ProxyLab:
    def __init__(self, client, folder):
        self.client, self._folder = client, folder

    async def add_service(self, name, addresses):
        spec = {"ports": [{"port": 80}]}
        await self.client.create(
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
        )
        listed = {
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"port": 8080}],
            "endpoints": endpoints(addresses),
        }
        await self.client.create(EndpointSlice.from_dict(listed))

    async def set_endpoints(self, name, addresses):
        """Gives the time at which the write was sent."""
        patch, sent = {"endpoints": endpoints(addresses)}, time.monotonic()
        await self.client.patch(EndpointSlice, name, patch)
        return sent

    @asynccontextmanager
    async def proxy(self, name, *, min_sync_period, period=30):
        """The block starts after the first sync."""
        if name == "lagproof":
            command = [sys.executable, "-m", "lagproof", "proxy", "--node-name=node"]
            command += [f"--min-sync-period={min_sync_period}", f"--sync-period={period}"]
            command += [f"--metrics-port={METRICS_PORT}"]
        else:
            command = [PROGRAMS / name, "--proxy-mode=nftables", "--hostname-override=node"]
            command += [
                f"--iptables-min-sync-period={min_sync_period}s",
                f"--iptables-sync-period={period}s",
            ]
            # Leave the host's settings alone.
            command += ["--conntrack-max-per-core=0", "--oom-score-adj=0"]
        command += [f"--kubeconfig={self._folder / 'kubeconfig'}", "--cluster-cidr=10.244.0.0/14"]
        log = self._folder / "log" / f"{name}.log"
        with log.open("w") as output:
            process = await asyncio.create_subprocess_exec(*command, stderr=output)
        try:
            running = Running(process.pid)
            while not await running.metric(SYNCS):
                if process.returncode is not None:
                    sys.exit(log.read_text())
                await asyncio.sleep(0.3)
            with running.listening():
                yield running
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
            await nft("flush ruleset")


async def nft(command):
    process = await asyncio.create_subprocess_exec("nft", command)
    if await process.wait():
        sys.exit(f"`nft {command}` failed")


class Running:
    def __init__(self, pid):
        self._pid = pid
        self._socket = None

    def listening(self):
        self._socket = netfilter_socket()
        self._socket.setsockopt(socket.SOL_SOCKET, 33, 1 << 26)  # SO_RCVBUFFORCE
        self._socket.bind((0, NFTABLES_GROUP))
        self._socket.setblocking(False)
        return self._socket

    async def transaction(self):
        """When the next nftables transaction was committed, and the kernel's messages about it."""
        account = b""
        while True:
            data = await asyncio.get_running_loop().sock_recv(self._socket, 1 << 16)
            account += data
            if int.from_bytes(data[4:6], sys.byteorder) == NEW_GENERATION:
                return time.monotonic(), account

    def cpu(self):
        """The proxy's CPU seconds, including those of the programs that it has run."""
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    async def metric(self, name):
        def scrape():
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://127.0.0.1:{METRICS_PORT}/metrics") as reply:
                return reply.read().decode()

        try:
            families = text_string_to_metric_families(await asyncio.to_thread(scrape))
        except OSError:
            return 0
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and s.labels.get("ip_family") != "IPv6"
        )

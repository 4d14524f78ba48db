"""A node, three pods and an outside host, each in a network namespace of its own."""

import asyncio
import ctypes
import functools
import http.client
import multiprocessing
import os
import socket
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lagproof.cluster import embedded_api
from lagproof.kube import EndpointSlice, Key, Service
from lagproof.proxy import Frontend, Nftables, Observer, ServiceProxy, find_nft, netfilter_socket
from lagproof.proxy.nftables import run_nft
from lagproof.runtime import background

NEW_USER, NEW_NET = 0x10000000, 0x40000000
NODE, PODS, WEB = "10.244.0.1", "10.244.0.0/24", "10.96.0.80"
HOSTS = {"a": "10.244.0.2", "b": "10.244.0.3", "c": "10.244.0.4", "outside": "192.0.2.2"}
SILENT = "10.244.0.9"  # A pod that is gone.
NODE_PORT = 30080
DRAINING = {"ready": False, "serving": True, "terminating": True}


def lack(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {what} here")


def libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)


def isolated(test):
    """Runs an async test in a child with namespaces of its own, where it may write any rule."""

    def child(pipe, arguments):
        try:
            uid, gid = os.getuid(), os.getgid()
            libc("unshare", NEW_USER | NEW_NET)
            maps = {"setgroups": "deny", "uid_map": f"0 {uid} 1", "gid_map": f"0 {gid} 1"}
            for name, text in maps.items():
                Path("/proc/self", name).write_text(text)
            os.environ["PATH"] += ":/usr/sbin:/sbin"
            sh("ip link set lo up && nft list tables")
        except (OSError, subprocess.CalledProcessError):
            return pipe.send("unable")
        try:
            asyncio.run(asyncio.wait_for(test(**arguments), 60))
        except BaseException:
            return pipe.send(traceback.format_exc())
        return pipe.send("")

    @functools.wraps(test)
    def run(**arguments):
        if sys.platform != "linux" or not find_nft():
            lack("nft")
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=child, args=(theirs, arguments)
        )
        with ours:
            with theirs:
                process.start()
            failure = ours.recv()
        process.join()
        if failure == "unable":
            lack("user namespaces with nftables")
        if failure:
            pytest.fail(failure, pytrace=False)

    return run


def sh(command):
    return subprocess.check_output(command, shell=True, text=True)


def scrape(port):
    """The samples by name, less their labels."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


class Network:
    """Each pod answers on port 8080 with its name and the address that it sees the client at."""

    def __init__(self):
        self._spaces = {"node": os.open("/proc/thread-self/ns/net", os.O_RDONLY)}
        self._servers = []
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        for name, ip in HOSTS.items():
            libc("unshare", NEW_NET)
            self._spaces[name] = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
            node = f"/proc/{os.getpid()}/fd/{self._spaces['node']}"
            sh(f"""set -e; ip link add eth0 up type veth peer name to-{name} netns {node}
                ip address add {ip} peer {NODE} dev eth0""")
            libc("setns", self._spaces["node"], NEW_NET)
            sh(f"ip link set to-{name} up && ip address add {NODE} peer {ip} dev to-{name}")
            with self.within(name):
                sh(f"ip route add default via {NODE}")
        sh("ip route add default dev to-outside")

    @contextmanager
    def within(self, name):
        libc("setns", self._spaces[name], NEW_NET)
        try:
            yield
        finally:
            libc("setns", self._spaces["node"], NEW_NET)

    def socket(self, host, protocol="TCP", port=0):
        with self.within(host):
            made = socket.socket(
                type=socket.SOCK_DGRAM if protocol == "UDP" else socket.SOCK_STREAM
            )
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.setblocking(False)
        made.bind(("", port))
        return made

    async def serve(self, name):
        async def talk(reader, writer):
            with suppress(ConnectionError, asyncio.CancelledError):
                while await reader.read(1):
                    writer.write(f"{name} {writer.get_extra_info('peername')[0]}".encode())

        def reply():
            _, client = datagrams.recvfrom(1)
            datagrams.sendto(f"{name} {client[0]}".encode(), client)

        datagrams = self.socket(name, "UDP", 8080)
        asyncio.get_running_loop().add_reader(datagrams, reply)
        self._servers.append(await asyncio.start_server(talk, sock=self.socket(name, port=8080)))

    async def ask(self, host, to=(WEB, 80), protocol="TCP", *, port=0, timeout=10):
        with self.socket(host, protocol, port) as connection:
            try:
                async with asyncio.timeout(timeout):
                    await asyncio.get_running_loop().sock_connect(connection, to)
                    return await talk_on(connection)
            except ConnectionRefusedError:
                return "refused"
            except TimeoutError:
                return "silence"

    async def reached(self, host, to=(WEB, 80), protocol="TCP"):
        """Enough tries that one of two pods is missed once in 10^11 runs."""
        return {await self.ask(host, to, protocol) for _ in range(40)}


async def talk_on(connection):
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(connection, b"?")
    return (await loop.sock_recv(connection, 100)).decode()


def service(name="web", address=WEB, protocol="TCP", **spec):
    port = {"port": 80, "protocol": protocol} | ({"nodePort": NODE_PORT} if "type" in spec else {})
    spec = {"clusterIP": address, "ports": [port], **spec}
    return Service.from_dict({"metadata": {"name": name, "namespace": "default"}, "spec": spec})


def endpoint(name, node="here", **conditions):
    target = {"kind": "Pod", "name": name, "uid": name}
    address = HOSTS.get(name, name)
    return {"addresses": [address], "nodeName": node, "conditions": conditions, "targetRef": target}


def slice_of(*endpoints, owner="web", protocol="TCP"):
    labels = {"kubernetes.io/service-name": owner}
    return EndpointSlice.from_dict(
        {
            "metadata": {"name": owner, "namespace": "default", "labels": labels},
            "addressType": "IPv4",
            "ports": [{"port": 8080, "protocol": protocol}],
            "endpoints": [endpoint(e) if isinstance(e, str) else e for e in endpoints],
        }
    )


class Rig(Network, Observer):
    """The real loop, between the embedded API server and the kernel."""

    def __init__(self, client, **options):
        super().__init__()
        self.client = client
        self.scripts, self.listings = [], 0
        self.spoil = ""  # Added to each script.
        self.failures, self.repairs = asyncio.Queue(), asyncio.Queue()
        self._idle = asyncio.Event()
        self._learnt, self._taken, self._synced = set(), set(), set()
        period = options.pop("sync_period", 3600)
        self.dataplane = Nftables(netfilter_socket(), self._nft, **{"cluster_cidr": PODS} | options)
        self.proxy = ServiceProxy(
            client,
            min_sync_period=0,
            node_name="here",
            dataplane=self.dataplane,
            sync_period=period,
            observer=self,
        )

    async def _nft(self, arguments, script):
        if script:
            self.scripts.append(script)
        else:
            self.listings += 1
        return await run_nft(arguments, script and script + self.spoil)

    def change_received(self, kind, change):
        self._learnt.add(change.metadata[-1].resource_version if change.new else (kind, change.key))

    def sync_began(self):
        self._taken = set(self._learnt)

    def sync_ended(self, *, cleared):
        self._synced = self._taken
        self._idle.set()

    def checked(self, *, repaired):
        if repaired:
            self.repairs.put_nowait(None)

    def failed(self):
        self.failures.put_nowait(None)

    async def until_synced(self, mark):
        while mark not in self._synced:
            self._idle.clear()
            await self._idle.wait()

    async def store(self, obj):
        if known := [o for o in (await self.client.list(type(obj))).items if same(o, obj)]:
            obj.metadata = known[0].metadata
            return (await self.client.update(obj)).metadata.resource_version
        return (await self.client.create(obj)).metadata.resource_version

    async def put(self, *objects):
        """Returns once a sync has carried them."""
        for obj in objects:
            await self.until_synced(await self.store(obj))

    async def delete(self, kind, name="web"):
        await self.client.delete(kind, name)
        await self.until_synced((kind, Key("default", name)))

    def route(self):
        return self.proxy.route(Frontend(Key("default", "web"), 80))


def same(one, other):
    return one.metadata.name == other.metadata.name


@asynccontextmanager
async def running_rig(**options):
    async with embedded_api() as client, background() as start:
        rig = Rig(client, **options)
        for name in "ab":
            await rig.serve(name)
        start(rig.proxy.run())
        yield rig

"""The part of test_real_node.py that runs inside the node. It prints what it saw as JSON."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import yaml

from harness import real_rollout
from tests.proxy.rig import scrape, sh

CASE = Path("cases/graceful-prestop.yaml").resolve()
PORT, WEB, EMPTY = 10249, "10.96.0.80", "10.96.0.81"
PICK, ENDPOINTS = "ip lagproof cluster-ip-tcp-pick-1", "ip lagproof cluster-ip-tcp-endpoints"
INTERFERENCE = [
    "delete table ip lagproof",
    "flush table ip lagproof",
    f"replace rule {PICK} handle HANDLE drop",
    f"delete element {ENDPOINTS} {{ {WEB} . 80 . 0 }};"
    f" add element {ENDPOINTS} {{ {WEB} . 80 . 0 : 10.244.0.1 . 9 }}",
]
CONNECT = """
import socket, sys
try: socket.create_connection((sys.argv[1], 80), 10); print("ok")
except ConnectionRefusedError: print("refused")
"""


def request(timeout):
    load = real_rollout.Load((WEB, 80), "fresh")
    load.timeout = timeout
    return asyncio.run(load.attempt())


def metric(name):
    return scrape(PORT)[name]


def start_one_pod():
    service, deployment = real_rollout.on_the_host_image(CASE, "default")
    deployment["spec"]["replicas"] = 1
    service["spec"]["clusterIP"] = WEB
    spec = {"clusterIP": EMPTY, "ports": [{"port": 80}]}
    empty = service | {"metadata": {"name": "empty"}, "spec": spec}
    manifest = yaml.safe_dump_all([service, deployment, empty])
    subprocess.check_output(["kubectl", "apply", "-f", "-"], input=manifest, text=True)
    sh("kubectl rollout status deployment/web --timeout=60s")


def connect_from_the_pod(address):
    command = ["kubectl", "exec", "deployment/web", "--", "python3", "-c", CONNECT, address]
    return subprocess.check_output(command, text=True).strip()


def until_a_check_ends():
    checks = metric("lagproof_proxy_checks_total")
    while metric("lagproof_proxy_checks_total") == checks:
        time.sleep(0.02)


def interfere(proxy, command):
    until_a_check_ends()
    repairs = metric("lagproof_proxy_repairs_total")
    checks = metric("lagproof_proxy_checks_total")
    proxy.send_signal(signal.SIGSTOP)  # So that the damage can be seen first.
    handle = re.search(r"dnat .* # handle (\d+)", sh(f"nft -a list chain {PICK}"))[1]
    sh(f"nft '{command.replace('HANDLE', handle)}'")
    broken = request(0.2) != "ok"
    proxy.send_signal(signal.SIGCONT)
    while (now := scrape(PORT))["lagproof_proxy_repairs_total"] == repairs:
        if now["lagproof_proxy_checks_total"] > checks + 2:
            break
        time.sleep(0.02)
    needed = now["lagproof_proxy_checks_total"] - checks
    return {"broken": broken, "by the next check": needed <= 1, "then": request(10)}


def main():
    if socket.gethostname() != "node" or "cni0" not in dict(socket.if_nameindex()).values():
        sys.exit("this changes rules: run it only through `tools/real-cluster exec`")
    start_one_pod()
    seen = {"before": request(0.2)}
    options = ["--kubeconfig", sh("echo $KUBECONFIG").strip(), "--cluster-cidr=10.244.0.0/24"]
    options += ["--sync-period=1", f"--metrics-port={PORT}"]
    proxy = subprocess.Popen([sys.executable, "-m", "lagproof", "proxy", *options])
    try:
        seen["rollout"] = asyncio.run(real_rollout.roll(CASE, "fresh", 100))
        seen["deletions timed"] = metric(
            "lagproof_proxy_pod_deletion_to_rule_removal_seconds_count"
        )
        seen["changes timed"] = metric("kubeproxy_network_programming_duration_seconds_count")
        seen["from a pod"] = {
            "to itself": connect_from_the_pod(WEB) == "ok",
            "to no endpoint": connect_from_the_pod(EMPTY),
        }
        while sh("nft list map ip lagproof cluster-ip-tcp").count("goto") > 3:
            time.sleep(0.1)  # The rollout's Service is yet to go, and that sync would repair too.
        seen["repairs"] = {command: interfere(proxy, command) for command in INTERFERENCE}
    finally:
        proxy.send_signal(signal.SIGCONT)
        proxy.terminate()
    seen["exit"] = {"status": proxy.wait(), "tables": re.findall("lagproof", sh("nft list tables"))}
    print(json.dumps(seen))


if __name__ == "__main__":
    main()

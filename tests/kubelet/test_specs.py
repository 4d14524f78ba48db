import asyncio
import signal
import socket
from types import SimpleNamespace

import pytest

from lagproof.kube import Container, Pod, Probe, TCPSocketAction
from lagproof.kubelet import specs
from lagproof.kubelet.actions import ActionFailed, Actions
from lagproof.kubelet.container import signal_number, stop_signal
from lagproof.sandbox import EmptyDir, File, Image, PodSettings, StartError

IMAGE = Image("id", ["entry", "$(A)"], ["cmd"], user="app:staff")


def pod_with(security=None, **container):
    spec = {"containers": [{"name": "web", **container}], "securityContext": security or {}}
    return Pod.from_dict({"metadata": {"name": "web-0"}, "spec": spec})


def process(pod, image=IMAGE):
    variables = {"A": "a", "URL": "db://hunter22"}
    return specs.from_image(
        pod, pod.spec.containers[0], image, variables, lambda text: text.replace("hunter22", "*")
    )


@pytest.mark.parametrize(
    ("written", "argv"),
    [
        ({}, ["entry", "$(A)", "cmd"]),
        ({"args": ["$(A)"]}, ["entry", "$(A)", "a"]),
        ({"command": ["own"]}, ["own"]),
        ({"command": ["own", "$(A)"], "args": ["x"]}, ["own", "a", "x"]),
    ],
)
def test_command_and_args_replace_entrypoint_and_cmd(written, argv):
    assert process(pod_with(**written)).argv == argv


@pytest.mark.parametrize(
    ("of_pod", "of_container", "user"),
    [
        ({}, {}, ""),
        ({"runAsUser": 1}, {}, "1"),
        ({"runAsUser": 1, "runAsGroup": 2}, {"runAsUser": 0}, "0:2"),
        ({}, {"runAsGroup": 2}, "app:2"),
        ({"runAsNonRoot": True}, {"runAsUser": 5}, "5"),
    ],
)
def test_the_containers_user_beats_the_pods_and_that_the_images(of_pod, of_container, user):
    assert process(pod_with(of_pod, securityContext=of_container)).user == user


@pytest.mark.parametrize("user", ["", "0", "app"])
def test_run_as_non_root_refuses_root_and_a_name(user):
    with pytest.raises(StartError, match="runAsNonRoot"):
        process(pod_with({"runAsNonRoot": True}), Image("id", ["x"], user=user))


def test_limits_folder_groups_and_secrets_are_passed_on():
    security = {"fsGroup": 7, "supplementalGroups": [8]}
    pod = pod_with(security, workingDir="/srv", resources={"limits": {"cpu": "250m"}})
    spec = process(pod)
    assert (spec.cpus, spec.cwd, spec.groups, spec.secrets) == (0.25, "/srv", [7, 8], ["URL"])
    assert specs.owned(pod, {"key": File(b"", 0o400)}) == {"key": File(b"", 0o440, 7)}


def test_the_manifests_stop_signal_beats_the_images():
    [own] = pod_with(lifecycle={"stopSignal": "SIGINT"}).spec.containers
    chosen = [
        stop_signal(own.lifecycle, "SIGQUIT"),
        stop_signal(None, "SIGQUIT"),
        stop_signal(None),
    ]
    assert chosen == ["SIGINT", "SIGQUIT", "SIGTERM"]


@pytest.mark.parametrize("name", ["SIGTERM-", "SIGTERM+1", "SIGRTMIN+x", "SIGRTMAX+9", "TERM"])
def test_a_misspelt_stop_signal_has_no_number(name):
    assert signal_number(name) is None


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="no real-time signals here")
def test_a_real_time_signal_counts_from_either_end():
    numbers = [signal_number(name) for name in ("SIGRTMIN", "SIGRTMIN+3", "SIGRTMAX-2")]
    assert numbers == [signal.SIGRTMIN, signal.SIGRTMIN + 3, signal.SIGRTMAX - 2]


@pytest.mark.parametrize(
    ("published", "listens", "passes"),
    [(True, False, False), (True, True, True), (False, False, True)],
)
async def test_a_tcp_probe_sees_through_a_forwarder(published, listens, passes):
    ours, forwarder = socket.socketpair()
    ours.setblocking(False)
    pod = SimpleNamespace(connect=lambda _: asyncio.sleep(0, ours))
    node = SimpleNamespace(engine=SimpleNamespace(published=published, refusal_time=0))
    actions = Actions(node, Container("web"), pod, None, None, None)
    with forwarder:
        if not listens:
            forwarder.close()
        probing = actions.probe(Probe(tcp_socket=TCPSocketAction(80), timeout_seconds=60))
        [outcome] = await asyncio.gather(probing, return_exceptions=True)
    assert isinstance(outcome, type(None) if passes else ActionFailed)


@pytest.mark.parametrize(
    ("security", "user"),
    [({}, ""), ({"runAsNonRoot": True, "runAsGroup": 2}, ":2"), ({"runAsUser": 0}, "0")],
)
def test_with_no_image_the_user_may_be_unknown(security, user):
    pod = pod_with(security, securityContext={"runAsUser": None})
    assert specs.from_command(pod, pod.spec.containers[0], {}, {}, "/").user == user


def test_with_no_image_run_as_non_root_still_refuses_root():
    pod = pod_with({"runAsNonRoot": True, "runAsUser": 0})
    with pytest.raises(StartError, match="runAsNonRoot"):
        specs.from_command(pod, pod.spec.containers[0], {}, {}, "/")


def test_the_pods_settings_reach_the_sandbox():
    spec = {
        "hostPID": True,
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["db"]}],
        "volumes": [{"name": "v", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
    }
    assert specs.pod_settings(
        Pod.from_dict({"metadata": {}, "spec": spec}), "node-2"
    ) == PodSettings(True, "node-2", [("127.0.0.1", ["db"])], {"v": EmptyDir(True, 1 << 20)})

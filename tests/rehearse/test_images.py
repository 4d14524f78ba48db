"""Rehearsals of images that are built here, and run by Podman and by Docker."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.rehearsal import with_retries
from tests.rehearse.support import (
    CASES,
    ENVIRON,
    LAGPROOF,
    QUICK,
    causes,
    deployment,
    errors,
    service,
    sleeping,
    write,
)
from tests.support.engines import BASE, private_engine

pytestmark = [pytest.mark.real_time, pytest.mark.timeout(600)]

APP = f"FROM {BASE}\nWORKDIR /app\nCOPY server.py .\n"
# The answer takes 2 s, so some are under way when a 1 s sleep ends.
NGINX_CONF = """daemon off; pid /tmp/pid; events {}
http {
  access_log off; client_body_temp_path /tmp; proxy_temp_path /tmp;
  fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
  server {
    listen 8080; root /app; index server.py; limit_rate 1500;
    location /ready { return 204; }
  }
}"""
NGINX = f'{APP}COPY nginx.conf /\nUSER 65534\nCMD ["nginx", "-e", "stderr", "-c", "/nginx.conf"]\n'
DOCKERFILES = {
    "app": f'{APP}ENTRYPOINT ["python3", "server.py"]\nCMD ["--linger", "0.05"]',
    "sleeps": 'FROM app\nCOPY sleep /usr/bin/\nRUN ["sleep", "0"]',
    "cold": 'FROM app\nCMD ["--warm-up", "4"]',
    "term": NGINX,
    "quit": "FROM term\nSTOPSIGNAL SIGQUIT",
}
HOOK = {"preStop": {"exec": {"command": ["sleep", "4"]}}}
LATE = ["--lag", "2"]  # Routes outlast the time in which the engine fails to run a hook.
TCP = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}


def with_image(image, **more):
    return [service(), deployment(image=image, command=None, **more)]


# A TCP probe that trusted the engine's port forwarder would pass before this server listens.
ABRUPT = ["--on-term", "exit", "--duration", "0.3", "--listen-after", "3"]
RUNS = {
    "remote": (with_image("absent", args=ABRUPT, readinessProbe=TCP), *LATE, "--dockerfile", "App"),
    "no sleep": (with_image("app", lifecycle=HOOK), *LATE),
    "with sleep": (with_image("app", lifecycle=HOOK), *LATE, "--image", "web=sleeps"),
    "shell form": (
        with_image("absent", pod={"terminationGracePeriodSeconds": 2}),
        *("--dockerfile", "Dockerfile"),
    ),
    "SIGTERM": (with_image("term", lifecycle=sleeping(1)),),
    "SIGQUIT": (with_image("quit", lifecycle=sleeping(1)),),
    "new release": (
        with_image("app", lifecycle=sleeping(1), readinessProbe=TCP),
        "--to-image",
        "cold",
    ),
    "plain sidecar": (CASES / "sidecar-plain.yaml", "--lag", "0.4"),
    "native sidecar": (CASES / "sidecar-native.yaml", "--lag", "0.4"),
}
FOR_CASES = ["--replicas", "1", "--image", "web=app", "--image", "nginx=app"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    (folder / "server.py").write_bytes((CASES / "server.py").read_bytes())
    (folder / "nginx.conf").write_text(NGINX_CONF)
    (folder / "Dockerfile").write_text(f"{APP}CMD python3 server.py\n")
    (folder / "App").write_text(DOCKERFILES["app"])
    subprocess.run(["cp", "/usr/bin/sleep", folder], check=True)
    return folder


@pytest.fixture(scope="module", params=["podman", "docker"])
def engine(request, tmp_path_factory, folder):
    with private_engine(request.param, tmp_path_factory.mktemp(request.param)) as engine:
        engine.add_base()
        engine.add_base("remote")
        for name, text in DOCKERFILES.items():
            build = ("build", "--network=none", "--tag", name, "--file", "-", folder)
            engine(*build, input=text.encode())
        yield engine


def lagproof(engine, folder, name, objects, *arguments):
    where = "remote" if name == "remote" else "enter"
    if isinstance(objects, list):
        (folder / name).mkdir(exist_ok=True)
        given = [write(folder / name, *objects)]
    else:
        given = [objects, *FOR_CASES]
    command = [*LAGPROOF, "rehearse", *given, "--json", "-", *QUICK, "--rate", "50", *arguments]
    return subprocess.run(
        [*engine.prefix(where), *command], cwd=folder, env=ENVIRON, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def results(engine, folder):
    def run(name):
        done = lagproof(engine, folder, name, *RUNS[name])
        assert done.stdout, done.stderr
        return {**json.loads(done.stdout), "text": done.stderr}

    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda name: with_retries(lambda: run(name), name), RUNS)
        return dict(zip(RUNS, results, strict=True))


def test_a_hook_fails_in_an_image_with_no_sleep(results):
    result = results["no sleep"]
    assert errors(result) == ["stale-route", "prestop-failed"], result["text"]
    assert "not found" in result["findings"][1]["message"]
    assert result["sandbox"] == "container"  # Chosen by itself.


def test_the_same_hook_works_in_an_image_that_has_one(results):
    result = results["with sleep"]
    assert (result["verdict"], causes(result)) == ("pass", []), result["text"]
    assert result["tolerated_lag_s"] == pytest.approx(4, abs=0.5)


def test_a_shell_form_cmd_under_dash_ignores_the_signal(results):
    result = results["shell form"]
    assert "signal-ignored" in causes(result), result["text"]
    assert "`sh` went on after SIGTERM" in json.dumps(result["findings"])


def test_nginx_cuts_requests_without_its_stopsignal(results):
    result = results["SIGTERM"]
    assert errors(result) == ["cut-in-flight"], result["text"]
    assert result["findings"][0]["remedies"][0]["signal"] == "SIGQUIT"


def test_nginx_passes_with_stopsignal_sigquit(results):
    assert results["SIGQUIT"]["verdict"] == "pass", results["SIGQUIT"]["text"]


def test_a_fault_of_the_new_release_shows_when_it_is_rolled_to(results):
    assert errors(results["new release"]) == ["not-ready"], results["new release"]["text"]


def test_an_nginx_sidecar_loses_requests_as_a_plain_container(results):
    result = results["plain sidecar"]
    assert errors(result) == ["sidecar-stopped-first"], result["text"]


def test_an_nginx_sidecar_loses_no_requests_as_a_native_sidecar(results):
    assert results["native sidecar"]["verdict"] == "pass", results["native sidecar"]["text"]


def test_behind_a_forwarder_a_refusal_is_still_a_stale_route(results):
    result = results["remote"]
    assert causes(result) == ["stale-route", "cut-in-flight"], result["text"]
    assert "refused" not in result["findings"][0]["message"]
    assert result["findings"][1]["lost"] < 2 * 50 * 0.3
    assert result["tolerated_lag_s"] < 0.5


@pytest.mark.parametrize(
    ("objects", "arguments", "words"),
    [
        (with_image("localhost:1/absent"), [], "cannot be pulled"),
        (with_image(BASE), [], "nor image `localhost/base` has a command"),
        (with_image("app"), ["--image", "db=app"], "no container `db` runs"),
        (with_image("app"), ["--dockerfile", "server.py"], "server.py: the build failed"),
    ],
)
def test_a_mistake_with_an_image_is_status_2(engine, folder, objects, arguments, words):
    done = lagproof(engine, folder, "mistake", objects, *arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_all_those_runs_left_nothing_in_the_engine(engine, results):
    assert engine("ps", "--all", "--quiet") == ""
    assert engine("network", "ls", "--quiet", "--filter=name=lagproof").split() == []

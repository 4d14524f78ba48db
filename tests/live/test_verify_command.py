"""Bad input, and pod templates. No cluster is reached."""

import pytest

from lagproof.cli.commands import run
from lagproof.commands import verify
from lagproof.live.errors import Refused
from lagproof.live.templates import PodStyle, read_override

GOOD = ["deploy/web", "--context", "c", "--url", "http://web.invalid"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["deploy/web", "--url", "http://web.invalid"], "Missing option '--context'"),
        (["job/web", *GOOD[1:]], "deployment/NAME"),
        ([*GOOD, "--url", "web.invalid:80"], "http://HOST"),
        ([*GOOD, "--url", "https://me:hunter2@web.invalid"], "--header"),
        ([*GOOD, "--url", "http://web.invalid:hunter2"], "malformed"),
        ([*GOOD, "--url", "http://web.invalid/?k=hunter2", "--request", "/"], "not in both"),
        ([*GOOD, "--request-timeout", "0"], "0.1"),
        ([*GOOD, "--rate", "5000"], "2000"),
        ([*GOOD, "--in-cluster", "2", "--client", "sse"], "only the fresh"),
        ([*GOOD, "--in-cluster", "2", "--url", "http://localhost"], "the pod itself"),
        ([*GOOD, "--in-cluster", "2", "--pod-template", "odd.yaml"], "odd.yaml:1: only `metadata`"),
        ([*GOOD, "--cacert", "odd.yaml"], "no certificate"),
        (GOOD, "no context named 'c'"),
    ],
)
def test_bad_input_is_explained(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "odd.yaml").write_text("tolerations: []")
    (tmp_path / "config").write_text("contexts: []")
    assert run(["verify", *arguments, "--kubeconfig", "config"]) == 2
    said = capsys.readouterr().err
    assert words in said
    assert "hunter2" not in said


@pytest.mark.parametrize(("flags", "timeout"), [([], None), (["--request-timeout", "11"], 11)])
def test_the_request_timeout_reaches_the_load(flags, timeout, monkeypatch):
    loads = []

    def verified(_cluster, options, _reporting):
        loads.append(options.load)
        return "pass"

    monkeypatch.setattr(verify, "run", verified)
    assert run(["verify", *GOOD, *flags]) == 0
    assert [load.request_timeout for load in loads] == [timeout]


def test_an_override_merges_by_name_and_cannot_take_the_labels():
    override = {
        "metadata": {"labels": {"ours": "no", "team": "a"}},
        "spec": {
            "securityContext": {"runAsUser": None},
            "containers": [{"name": "lagproof", "resources": {"limits": {"memory": "1Gi"}}}],
            "tolerations": [{"key": "b"}],
        },
    }
    layer = {"spec": {"tolerations": [{"key": "a"}]}}
    template = PodStyle("mine", override).template({"ours": "yes"}, layer)
    [container] = template["spec"]["containers"]
    assert template["metadata"]["labels"] == {"ours": "yes", "team": "a"}
    assert (container["image"], container["resources"]["limits"]) == ("mine", {"memory": "1Gi"})
    assert "runAsUser" not in template["spec"]["securityContext"]
    assert template["spec"]["tolerations"] == [{"key": "a"}, {"key": "b"}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("metadata: {namespace: other}", "only `labels` and `annotations`"),
        ("metadata: {finalizers: [a/b]}", "only `labels` and `annotations`"),
        ("spec: {nodeSelector: {on: a}}", "Quote keys"),
        ("spec: &loop {affinity: *loop}", "alias loops"),
    ],
)
def test_an_override_that_would_escape_or_cannot_be_sent_is_refused(text, words, tmp_path):
    (file := tmp_path / "pod.yaml").write_text("metadata: {labels: {a: b}, creationTimestamp: ~}")
    assert read_override(str(file))["metadata"]["labels"] == {"a": "b"}
    file.write_text(text)
    with pytest.raises(Refused, match=words):
        read_override(str(file))

"""What is written, and what is left alone."""

import codecs
import json
import os
from pathlib import Path

import pytest
import yaml

from lagproof.apiserver.kinds.deployments import DEPLOYMENT
from lagproof.apiserver.patch import apply
from lagproof.cli.commands import run
from lagproof.fix import Copies
from lagproof.manifest import ManifestError
from lagproof.recording import facts as f
from tests.fix.support import STALE, objects, run_fix
from tests.rehearse.support import CASES, config, deployment, service, write

ADDED = "        lifecycle:\n          preStop:\n            sleep:\n              seconds: 4\n"


def test_a_copy_differs_by_the_new_lines_alone(tmp_path):
    def encoded(text):
        return codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le")

    text, rest = "# Ours\n" + (CASES / "graceful.yaml").read_text(), "---\nkind:   'Other'  # é\n"
    path = tmp_path / "web.yaml"
    path.write_bytes(encoded(text + rest))
    path.chmod(0o600)
    fixed = run_fix(path, STALE)
    assert path.read_bytes() == encoded(text + rest)
    assert os.listdir(tmp_path / "out") == ["web.yaml"]
    assert (tmp_path / "out/web.yaml").read_bytes() == encoded(text + ADDED + rest)
    assert (tmp_path / "out/web.yaml").stat().st_mode & 0o777 == 0o600
    assert fixed.diff.splitlines()[2:] == [
        "@@ -25,0 +26,4 @@",
        *(f"+{a}" for a in ADDED.splitlines()),
    ]


def test_rendered_output_gets_a_patch_that_has_the_same_effect(tmp_path):
    workload = deployment(
        lifecycle={"preStop": {"exec": {"command": ["/no/sleep", "1"]}}},
        pod={"terminationGracePeriodSeconds": 2},
    )
    workload["spec"]["template"]["spec"]["containers"].append({"name": "log", "image": "x"})
    path = write(tmp_path, service(), workload)
    path.write_text("# Source: chart/templates/web.yaml\n" + path.read_text())
    fixed = run_fix(path, [*STALE, f.HookRan(10.03, "old", "preStop", 10.01, "failed")])
    assert fixed.patches == [str(tmp_path / "out/patches/deployment-web.yaml")]
    patch = yaml.safe_load(Path(fixed.patches[0]).read_text())
    assert "image" not in str(patch)
    patched = apply("application/strategic-merge-patch+json", workload, patch, DEPLOYMENT.shape)
    assert patched == objects(fixed)["Deployment"]


def test_a_patch_replaces_an_earlier_one_but_not_the_users_own(tmp_path):
    path = write(tmp_path, service(), deployment())
    path.write_text("# Source: chart/templates/web.yaml\n" + path.read_text())
    own = tmp_path / "out/patches/deployment-web.yaml"
    own.parent.mkdir(parents=True)
    own.write_text("by hand")
    for _ in range(2):
        assert run_fix(path, STALE).patches == [str(own.with_name("deployment-web-2.yaml"))]
    assert own.read_text() == "by hand"


@pytest.mark.parametrize("secrets", [["hunter2!"], []])
def test_the_diff_shows_no_secret(tmp_path, secrets):
    workload = deployment()
    workload["spec"]["template"]["spec"]["containers"][0]["args"] = ["hunter2!"]
    items = [config("Secret", "other", key="far-away"), service(), workload]
    path = tmp_path / "all.json"
    path.write_text(json.dumps({"kind": "List", "items": items}))
    diff = run_fix(path, STALE, secrets=secrets).diff
    assert '"seconds": 4' in diff
    assert "far-away" not in diff
    assert ("hunter2!" in diff) == (not secrets)


def test_files_of_the_same_name_get_a_copy_each(tmp_path):
    paths = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        paths.append(str(write(tmp_path / name, service(name))))
    copies = Copies(paths, str(tmp_path / "out"))
    copies.save()
    assert [(Path(d.file).name, d.name) for d in copies.documents] == [
        ("app.yaml", "a"),
        ("app-2.yaml", "b"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fix", "."], "would overwrite an original"),
        (["--fix", "link"], "would overwrite an original"),
        (["--fix", "app.yaml"], "cannot write"),
        (["--fix", "-"], "needs a folder"),
        (["--fix", "out", "--json", "out/app.yaml"], "a copy that --fix writes"),
        (["--fix", "out", "--kubernetes-version", "new"], "such as 1.29"),
        (["--feature-gate", "Nonsense"], "ContainerStopSignals"),
    ],
)
def test_a_bad_destination_is_refused_at_once(tmp_path, monkeypatch, capsys, arguments, message):
    original = write(tmp_path, service(), deployment()).read_bytes()
    (tmp_path / "link").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert run(["rehearse", "app.yaml", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "app.yaml").read_bytes() == original
    assert sorted(os.listdir(tmp_path)) == ["app.yaml", "link"]


def test_a_file_on_standard_input_is_an_original_too(tmp_path, monkeypatch):
    path = write(tmp_path, service(), deployment()).rename(tmp_path / "rendered.yaml")
    with path.open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        with pytest.raises(ManifestError, match="would overwrite an original"):
            Copies(["-"], str(tmp_path))

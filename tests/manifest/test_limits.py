"""Input that is huge, or that expands to something huge, is refused where it passes a limit."""

import json
import re

import pytest

from lagproof.manifest import ManifestError, read, shell
from lagproof.manifest.image import read_image
from lagproof.manifest.relations import Relations

BIG = "x" * 1_000_000
CONFIG = f"kind: ConfigMap\nmetadata: {{name: c}}\ndata: {{K: {BIG}}}\n---\n"
SERVICE = "kind: Service\nspec: {selector: {app: web}}\n---\n"


def workload(*fields, metadata="labels: {app: web}"):
    """Its fields start at line 7."""
    head = f"kind: Deployment\nspec:\n template:\n  metadata: {{{metadata}}}\n  spec:\n"
    return head + "   containers:\n   - " + "\n     ".join(fields) + "\n---\n"


def doubling(count):
    rows = [f"- {{name: V{n + 1}, value: $(V{n})$(V{n})}}" for n in range(count)]
    return workload("env:", "- {name: V0, value: xx}", *rows)


def repeating(count):
    return f"args: [{'$(K)' * count}]"


# Each is made from a count: one that is read, then one that is refused at this line.
MANIFESTS = {
    "an aliased command": (
        lambda n: workload(f"command: [&a {BIG}]", "args: [" + "*a, " * n + "]"),
        *(1, 5000, 8),
    ),
    "a merged mapping": (lambda n: f"a: &a {{k: {BIG}}}\nb:\n" + "- <<: *a\n" * n, 5, 5000, 11),
    "an aliased key": (lambda n: f"a: &a {{? {BIG} : 1}}\nb: [{'*a,' * n}]", 5, 5000, 2),
    "depth through an alias": (
        lambda n: f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * n}*a{']' * n}", 9, 60, 2
    ),
    "a flat list": (lambda n: "a:\n" + "- x\n" * n, 1000, 200_000, 1),
    "a flat JSON list": (lambda n: "\n" + json.dumps([0] * n), 1000, 200_000, 2),
    "documents": (lambda n: "---\n" * n, 1000, 200_000, 100_002),
    "JSON values in a row": (lambda n: "{}\n" * n, 1000, 200_000, 100_001),
    "directives": (lambda n: "".join(f"%TAG !a{i}! b\n" for i in range(n)) + "---", 5, 2000, 1001),
    "a large object": (lambda n: workload(f"image: {BIG * n}"), 3, 4, 1),
    "a long spec": (lambda n: workload(f"ports: {[1] * n}"), 1000, 30_000, 2),
    "containers": (lambda n: workload("{}" + "\n   - {}" * n), 99, 5000, 107),
    "commands": (lambda n: workload(f"args: [{BIG}]") * n, 2, 3, 23),
    "doubling variables": (doubling, 10, 60, 28),
    "a ConfigMap's key": (
        lambda n: CONFIG + workload(
            "env: [{name: K, valueFrom: {configMapKeyRef: {name: c, key: K}}}]", repeating(n)
        ),
        *(1, 900, 12),
    ),
    "envFrom": (
        lambda n: CONFIG + workload("envFrom: [{configMapRef: {name: c}}]", repeating(n)),
        *(1, 900, 12),
    ),
    "an annotation": (
        lambda n: workload(
            """env: [{name: K, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['a']"}}}]""",
            repeating(n),
            metadata=f"annotations: {{a: {BIG}}}",
        ),
        *(1, 900, 8),
    ),
    "a variable in a shell's $(...)": (
        lambda n: workload(f"env: [{{name: K, value: {BIG}}}]", f"args: [{'$(a $(K))' * n}]"),
        *(1, 900, 8),
    ),
    "unclosed references": (lambda n: workload(f"args: [{'$(' * n}]"), 500, 500_000, 7),
    "selectors": (lambda n: SERVICE * n + workload("name: a") * n, 100, 500, 121),
    "specs": (lambda n: workload(f"ports: {[1] * 19_000}") * n, 1, 16, 121),
}  # fmt: skip


def assert_refused_at(line, file, load):
    with pytest.raises(ManifestError) as raised:
        load()
    problem, remedy = str(raised.value).splitlines()
    assert problem.startswith(f"{file}:{line}: ")
    assert re.search(r"(more|larger) than \d", problem)
    assert len(problem + remedy) < 400


@pytest.mark.parametrize("kind", MANIFESTS)
def test_a_manifest_is_read_up_to_a_limit_and_refused_beyond_it(tmp_path, kind):
    make, few, many, line = MANIFESTS[kind]
    file = tmp_path / "a.yaml"
    file.write_text(make(few))
    Relations(read([str(file)]))
    file.write_text(make(many))
    assert_refused_at(line, file, lambda: Relations(read([str(file)])))


def test_the_limits_hold_for_all_files_together(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(f"a: &a {BIG}\nb: [{'*a,' * 5}]")
    assert read([str(tmp_path / "b.yaml")]) == []
    assert_refused_at(2, tmp_path / "b.yaml", lambda: read([str(tmp_path)]))


@pytest.mark.parametrize("load", [lambda path: read([path]), read_image])
def test_an_endless_device_is_refused(load):
    assert_refused_at(1, "/dev/zero", lambda: load("/dev/zero"))


def test_a_link_to_itself_is_an_unreadable_file(tmp_path):
    (tmp_path / "a.yaml").symlink_to("a.yaml")
    with pytest.raises(ManifestError, match="cannot read it"):
        read([str(tmp_path / "a.yaml")])


DOCKERFILES = {
    "size": (lambda n: f"RUN {BIG * n}", 1, 2, 2),
    "instructions": (lambda n: "RUN a\n" * n, 1000, 100_000, 2001),
    "doubling variables": (lambda n: "ENV A=xx\n" + "ENV A=$A$A\n" * n, 10, 100, 21),
    "copied files": (lambda n: f"COPY {'a ' * n} /", 1000, 100_000, 2),
}


@pytest.mark.parametrize("kind", DOCKERFILES)
def test_a_dockerfile_is_read_up_to_a_limit_and_refused_beyond_it(tmp_path, kind):
    make, few, many, line = DOCKERFILES[kind]
    file = tmp_path / "Dockerfile"
    file.write_text(f"FROM a\n{make(few)}")
    assert read_image(str(file)).base == "a"
    file.write_text(f"FROM a\n{make(many)}")
    assert_refused_at(line, file, lambda: read_image(str(file)))


@pytest.mark.parametrize("piece", ['\\"', "${a:-", "--a "])
def test_a_long_dockerfile_line_is_read_in_one_pass(tmp_path, piece):
    """In quadratic time, this would outlast the test's time limit."""
    (tmp_path / "Dockerfile").write_text(f"FROM a\nRUN {piece * 200_000}\nSTOPSIGNAL 3")
    assert read_image(str(tmp_path / "Dockerfile")).stop_signal.words == ("3",)


@pytest.mark.parametrize(("stages", "found"), [(3, True), (600, False)])
def test_the_search_through_stages_that_copy_from_each_other_ends(tmp_path, stages, found):
    (tmp_path / "run.sh").write_text("serve")
    steps = "FROM a\nCOPY --from={0} / /\nCOPY --from={0} /other /\n"
    text = "FROM a\nCOPY run.sh /\n" + "".join(map(steps.format, range(stages)))
    (tmp_path / "Dockerfile").write_text(text)
    assert bool(read_image(str(tmp_path / "Dockerfile")).source("/run.sh")) == found


def test_a_script_that_is_huge_or_multiplies_itself_counts_as_unreadable():
    def calls(depth):
        functions = "".join(f"f{n + 1}() {{ f{n}; f{n}; }}\n" for n in range(depth))
        return shell.parse(f"{functions}f{depth}", [], {})

    assert len(calls(3).commands) == 8
    assert calls(30) is None
    assert shell.parse("serve\n" * 100_000, [], {}) is None

import io
import json

import pytest

from lagproof.manifest import ManifestError, parse_path, read

TEXT = """\
kind: Service
metadata:
  name: web
spec:
  ports:
  - port: 80
  - port: 81
"""
OBJECT = {
    "kind": "Service",
    "metadata": {"name": "web"},
    "spec": {"ports": [{"port": 80}, {"port": 81}]},
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        (tmp_path / "a.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(["a.yaml"])

    return load


FORMS = {
    "plain": TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "empty documents and other YAML": f"---\n# nothing\n---\n{TEXT}---\nreplicas: 3\n---\nwords\n",
    "JSON with tabs": json.dumps(OBJECT, indent="\t"),
    "a List": json.dumps({"kind": "List", "items": [OBJECT]}),
    "a typed list": json.dumps(
        {"kind": "ServiceList", "items": [{k: v for k, v in OBJECT.items() if k != "kind"}]}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_object(load, form):
    [document] = load(FORMS[form])
    assert (document.kind, document.name, document.get("spec")) == (
        "Service",
        "web",
        OBJECT["spec"],
    )


def test_a_field_has_its_line_and_an_absent_one_has_that_of_its_block(load):
    [document] = load("# web\n" + TEXT)
    assert document.where(*parse_path("spec.ports[1].port")) == "a.yaml:8"
    assert document.where("spec", "selector", "app") == "a.yaml:5"


def test_a_merged_field_has_the_line_of_its_anchor_and_written_fields_win(load):
    [document] = load("kind: A\nx: &x\n  a: 1\n  b: 2\ny:\n  b: 3\n  <<: [*x, {a: 9, c: 4}]\n")
    assert document.get("y") == {"a": 1, "b": 3, "c": 4}
    assert (document.line("y", "a"), document.line("y", "b")) == (3, 6)


def test_scalars_are_read_as_kubectl_reads_them(load):
    [document] = load("kind: A\nv: [0644, 2024-01-02, 12:30, yes, '1', ~, =, 1.5]\n80: x")
    assert document.get("v") == [420, "2024-01-02", "12:30", True, "1", None, "=", 1.5]
    assert document.get("80") == "x"
    assert repr(load("kind: A\nport: 80.0")[0].get("port")) == "80"


def test_an_anchor_may_be_defined_again_and_each_alias_is_a_copy(load):
    [document] = load("kind: A\na: &x [1]\nb: *x\nc: &x [2]\nd: *x\n&k e: *k\n")
    assert [document.get(key) for key in "bde"] == [[1], [2], "e"]
    assert document.get("a") is not document.get("b")


def test_a_folder_standard_input_and_a_file_given_twice(tmp_path, monkeypatch):
    (tmp_path / "a.yml").write_text("kind: A")
    (tmp_path / "b.json").write_text('{"kind": "B"}')
    (tmp_path / "notes.txt").write_text("kind: [")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"kind: C")))
    documents = read([str(tmp_path), str(tmp_path / "a.yml"), "-"])
    assert [document.kind for document in documents] == ["A", "B", "C"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
BROKEN = {
    "indentation": ("a:\n  b: hunter22\n c: 2\n", "a.yaml:3: broken YAML"),
    "an open quote": ("a: 1\nb: 'hunter22\nc: 2\n", "lines 2 to 3"),
    "a tab": ("a:\n\tb: hunter22\n", "a.yaml:2: .*tab"),
    "a no-break space": ("a:\xa0hunter22\nb: 1\n", "a.yaml:2: .*no-break space"),
    "a template value": ("a: 1\nb: {{ .Values.b }}\n", "a.yaml:2: .*unrendered template"),
    "a template block": ("{{- if .Values.a }}\na: 1\n", "a.yaml:1: .*unrendered template"),
    "a duplicate key": (
        "a: 1\nb: 2\na: hunter22\n",
        "a.yaml:3: duplicate key `a`, first on line 1",
    ),
    "a Markdown fence": ("```yaml\na: hunter22\n```\n", "a.yaml:1: .*Markdown fence"),
    "a comment in JSON": ('{\n// hunter22\n"a": 1}', "a.yaml:2: .*comment"),
    "a kind in lower case": ("apiVersion: v1\nkind: service\n", "a.yaml:2: .*\nWrite `Service`"),
    "no kind": (
        "apiVersion: v1\nmetadata: {name: a}\nspec: {b: hunter22}",
        "a.yaml:1: .*no `kind`",
    ),
    "a comment above JSON": ('// hunter22\n{\n"a": 1}', "a.yaml:1: .*comment"),
    "a tag": ("a: !hunter22\n", "a.yaml:1: .*tag"),
    "an unknown alias": ("a: *hunter22\n", "a.yaml:1: .*alias"),
    "a control character": ("a: 1\nb: hunter22\x01\n", "a.yaml:2: .*control character"),
    "Latin-1": (b"a: 1\nb: hunter22\xe9\n", "a.yaml:2: not UTF-8"),
    "deep nesting": ("[" * 100_000 + "]" * 100_000, "nest"),
    "some nesting": ("[" * 101 + "]" * 101, "nested more than 100 deep"),
    "an alias of itself": ("a: &a [*a]\n", "nested more than 100 deep"),
    "too many values": ("[" + "x," * 4_000_000 + "]", "a.yaml:1: .*more than 4,000,000 lines"),
    "an alias bomb": (BOMB, "aliases expand"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_gets_its_line_and_a_remedy_but_no_value_is_quoted(load, fault):
    content, message = BROKEN[fault]
    with pytest.raises(ManifestError, match=message) as raised:
        load(content)
    assert len(str(raised.value).splitlines()) == 2
    assert "hunter22" not in str(raised.value)

import codecs
import difflib
import json
import random
import re

import pytest
import yaml

from lagproof.manifest import editing
from lagproof.manifest.editing import EditError, Encoding, locate, put
from lagproof.manifest.files import objects_in

SLEEP = {"sleep": {"seconds": 4}}


@pytest.mark.parametrize(
    ("text", "path", "value", "edited"),
    [
        ("a:   1  # why\nb: 0644\n", "a", 2, "a:   2  # why\nb: 0644\n"),
        ("a:\n    b: 1\n# c\nc: 1", "a.d", SLEEP,
         "a:\n    b: 1\n    d:\n        sleep:\n            seconds: 4\n# c\nc: 1"),
        ("a:\n  b: 1\n  # on b\nc: 1\n", "d", 2, "a:\n  b: 1\n  # on b\nc: 1\nd: 2\n"),
        ("a: 1\r\nb: 2\r\n", "c.d", 3, "a: 1\r\nb: 2\r\nc:\r\n  d: 3\r\n"),
        ("a: {b: 1}  # c\n", "a.c.d", "x", "a: {b: 1, c: {d: x}}  # c\n"),
        ("a: {}\n", "a.b", "no", 'a: {b: "no"}\n'),
        ("a:  # none\nb: 1\n", "a.c", 1, "a: {c: 1}  # none\nb: 1\n"),
        ("a: ['3', \"4\"]\n", "a.0", "it's", "a: ['it''s', \"4\"]\n"),
        ("a: |\n  cd /\n  serve\nb: 1\n", "a", "cd /\nexec serve\n",
         "a: |\n  cd /\n  exec serve\nb: 1\n"),
        ("a: |\n  x", "b", 1, "b: 1\na: |\n  x"),
        ('{\n\t"a": 1\n}', "b.c", "x", '{\n\t"b": {\n\t\t"c": "x"\n\t},\n\t"a": 1\n}'),
        ('{"a":"\\ud83d\\ude00"}\n{"a":1}', "b", 2, '{"a":"\\ud83d\\ude00", "b": 2}\n{"a":1}'),
        ("a: &x {b: 1}\nc: *x\n", "c.d", 2, "a: &x {b: 1}\nc: {<<: *x, d: 2}\n"),
        ("a: &x {b: 1}\nc: *x\n", "a.b", 2, "a: &x {b: 2}\nc: {b: 1}\n"),
        ("a: &x 1\nb: *x\n", "b", 2, "a: &x 1\nb: 2\n"),
        ("a: &x {b: 1}\nc:\n  <<: *x\n", "c.b", 2, "a: &x {b: 1}\nc:\n  <<: *x\n  b: 2\n"),
    ],
)  # fmt: skip
def test_an_edit_keeps_the_style_of_its_surroundings(text, path, value, edited):
    steps = [int(step) if step.isdigit() else step for step in path.split(".")]
    assert put(text, (0, *steps), value) == edited


def test_a_field_can_replace_its_sibling():
    text = "hook:\n  exec:\n    command:\n    - sleep\n    - '3'\n# next\nb: 1\n"
    edited = put(text, (0, "hook", "sleep"), {"seconds": 4}, replacing="exec")
    assert edited == "hook:\n  sleep:\n    seconds: 4\n# next\nb: 1\n"


def test_an_edit_that_would_change_more_is_refused(monkeypatch):
    text = "a: &x {b: 1}\nc: *x\n"
    careless = [editing._Splice(text.index("1"), text.index("}"), "2")]
    monkeypatch.setattr(editing._Editor, "attempts", lambda *_: [careless])
    with pytest.raises(EditError):
        put(text, (0, "a", "b"), 2)
    assert put(text.replace("*x", "0"), (0, "a", "b"), 2) == "a: &x {b: 2}\nc: 0\n"


@pytest.mark.parametrize(
    ("bom", "codec"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_a_file_keeps_its_encoding(bom, codec):
    data = bom + "é: 😀\r\na: 1\r\n".encode(codec)
    encoding = Encoding.of(data)
    edited = encoding.encode(put(encoding.decode(data), (0, "a"), 2))
    assert edited == bom + "é: 😀\r\na: 2\r\n".encode(codec)


def test_objects_are_found_in_lists_and_on_one_line():
    items = [{"metadata": {"name": name}} for name in "ab"]
    text = "---\n---\n" + json.dumps({"kind": "DeploymentList", "items": items})
    found = [locate(text, each) for each in objects_in("x", text.encode())]
    assert found == [(1, "items", 0), (1, "items", 1)]


SCALARS = [1, 0, True, None, "x", "no", "0644", "a: b", "# no", "é😀", "it's", "two\nlines\n", ""]


def any_value(rng, depth, made):
    """`made` holds blocks that may be used again, which a dump writes as aliases."""
    kind = rng.random()
    if made and kind < 0.12:
        return rng.choice(made)
    if not depth or kind < 0.4:
        return rng.choice(SCALARS)
    members = [any_value(rng, depth - 1, made) for _ in range(rng.randrange(4))]
    made.append(members if kind < 0.55 else dict(zip("abc", members, strict=False)))
    return made[-1]


def any_text(rng, values):
    if rng.random() < 0.2:
        indent = rng.choice([None, 2, "\t"])
        text = "\n".join(json.dumps(value, indent=indent) for value in values)
    else:
        text = yaml.safe_dump_all(
            values,
            default_flow_style=rng.choice([False, False, None, True]),
            default_style=rng.choice([None, None, None, '"', "|"]),
            indent=rng.choice([2, 4]),
            width=rng.choice([20, 80]),
            allow_unicode=True,
        )
        lines = text.split("\n")
        for number in rng.choices(range(len(lines)), k=4):
            trial = [*lines[:number], f"# note {number}", *lines[number:]]
            try:
                if list(yaml.load_all("\n".join(trial), yaml.CSafeLoader)) == values:
                    lines = trial
            except yaml.YAMLError:
                continue
        text = "\n".join(lines)
    return text.replace("\n", "\r\n") if rng.random() < 0.3 else text


def any_target(rng, value):
    """A scalar, or a field that is missing."""
    if isinstance(value, dict) and (not value or rng.random() < 0.25):
        return ("new", "deep")[: rng.randint(1, 2)]
    if not value or not isinstance(value, dict | list):
        return ()
    step = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    return (step, *any_target(rng, value[step]))


def load(text):
    """Parse with `json` and PyYAML, independently of the editor's own parser."""
    if re.match(r'\{\s*"k": ', text):
        try:
            return json.loads("[" + re.sub(r"(?m)^\{", ",{", text)[1:] + "]")
        except ValueError:
            pass
    return json.loads(json.dumps(list(yaml.safe_load_all(text))))


@pytest.mark.parametrize("seed", range(4))
def test_an_edit_changes_nothing_but_its_target(seed):
    rng = random.Random(seed)
    for _ in range(150):
        values = [
            {key: any_value(rng, 3, made) for key in "klm"}
            for made in ([], [])[: rng.randint(1, 2)]
        ]
        text, number = any_text(rng, values), rng.randrange(len(values))
        path = (number, *any_target(rng, values[number]))
        value = rng.choice([*SCALARS, SLEEP, ["sleep", "4"]])

        edited = put(text, path, value)

        holder = expected = json.loads(json.dumps(values))
        for step in path[:-1]:
            holder = holder.setdefault(step, {}) if isinstance(holder, dict) else holder[step]
        holder[path[-1]] = value
        assert json.dumps(load(edited), sort_keys=True) == json.dumps(expected, sort_keys=True)
        assert re.findall(r"# note \d+", edited) == re.findall(r"# note \d+", text)
        assert "\r\n" not in text or "\n" not in edited.replace("\r\n", "")
        if "*id" not in text:
            # All the text before one place, and all of it after, is as it was.
            old, new = text.splitlines(), edited.splitlines()
            same = sum(
                m.size for m in difflib.SequenceMatcher(None, old, new).get_matching_blocks()
            )
            assert len(old) - same <= 5, (text, edited)

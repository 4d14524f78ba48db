"""Tests and benchmarks do not import each other. What both need is in harness/."""

import ast

import pytest

from harness import ROOT

FORBIDDEN = {
    "tests": {"benchmarks"},
    "benchmarks": {"tests"},
    "harness": {"tests", "benchmarks", "pytest"},
}
# With these, a module of the other folder could be imported under a bare name.
PATH_CHANGES = ("syspath_prepend", "sys.path.insert", "sys.path.append", "sys.path.extend")


def violations(source, forbidden):
    """The lines that import a forbidden package, or change where imports are looked for."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [node.module or ""]
        else:
            modules = []
        changes_path = isinstance(node, ast.Attribute) and ast.unparse(node).endswith(PATH_CHANGES)
        if changes_path or forbidden & {module.partition(".")[0] for module in modules}:
            yield node.lineno


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_folder_imports_nothing_forbidden(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    found = [
        f"{file}:{line}"
        for file in files
        for line in violations(file.read_text(), FORBIDDEN[folder])
    ]
    assert found == []


@pytest.mark.parametrize(
    "source",
    [
        "import benchmarks.servers",
        "def f(): from benchmarks import servers",
        "monkeypatch.syspath_prepend('benchmarks')",
        "sys.path.insert(0, 'benchmarks')",
    ],
)
def test_each_way_of_importing_is_noticed(source):
    assert list(violations(source, {"benchmarks"})) == [1]

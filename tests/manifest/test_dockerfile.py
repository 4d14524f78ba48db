import pytest

from lagproof.manifest import ManifestError
from lagproof.manifest.image import read_image


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "Dockerfile").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_image(str(tmp_path / "Dockerfile"))

    return load


@pytest.mark.parametrize(
    "step",
    [
        "RUN <<A cat && <<-'B' cat\nENTRYPOINT no\nA\n\tENTRYPOINT no\n\tB",
        "RUN echo $((1<<2)) && cat <<< x && echo '<<A' \"a <<B\"",
        "RUN a \\  \n\n  # why\n  entrypoint no",
        "# a comment does not continue \\",
        'ENV OLD a b c\nARG a=1 b=2\nENV X="a"b',
        'COPY --link --from=x ["a b", "/c"]',
        "ONBUILD ENTRYPOINT no\nHEALTHCHECK --interval=3s \\\n CMD no",
    ],
)
def test_no_step_hides_or_fakes_an_instruction(load, step):
    image = load(f'from a\n{step}\n  cmd [ "b", \\\n "c" ]')
    assert (image.entrypoint, image.command.words) == (None, ("b", "c"))
    assert image.command.line == step.count("\n") + 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_from_windows(load, encoding):
    text = "# escape=`\r\n# café\r\nFROM a\r\nWORKDIR c:\\\r\nCMD b `\r\n c\r\n"
    assert load(text.encode(encoding)).command.words == ("/bin/sh", "-c", "b  c")


@pytest.mark.parametrize("text", ["['a']", '["a"] # why', '["a",]', "[ -f a ] && b"])
def test_what_is_not_json_is_shell_form(load, text):
    assert load(f"FROM a\nCMD {text}").command.words == ("/bin/sh", "-c", text)


def test_a_stage_inherits_from_its_parent_only_and_variables_are_expanded(load):
    image = load(
        "ARG V=3\nARG BASE=python:${V}-slim\nFROM --platform=$P $BASE AS Base\n"
        "ENV A=1 B='$A x'\nENV C ${A}${D:-2}\nSTOPSIGNAL SIGINT\nWORKDIR /a\nCMD x\n"
        "FROM other\nENV E=1\n"
        'FROM base\nARG V\nWORKDIR b$V\nENTRYPOINT ["e"]\n'
    )
    assert (image.base, image.workdir) == ("python:3-slim", "/a/b3")
    assert image.env == {"A": "1", "B": "$A x", "C": "12"}
    assert (image.stop_signal.words, image.command) == (("SIGINT",), None)


def test_a_script_is_read_only_from_inside_the_context(tmp_path, monkeypatch):
    (tmp_path / "outside").write_text("a")
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    (tmp_path / "app" / "inside").write_text("b")
    (tmp_path / "app" / "Dockerfile").write_text("FROM a\nCOPY ../outside inside /")
    image = read_image("Dockerfile")
    assert (image.source("/outside"), image.source("/inside").text) == (None, "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "does not start with FROM"),
        ("CMD a\nFROM b", "does not start with FROM"),
        ("FROM a\nRUN b\n  && c", ":3: .*not start with a Dockerfile instruction"),
        ("FROM a\n{% if b %}", ":2: .*unrendered template"),
        ("FROM a\nRUN <<E\nCMD b", ":2: the here-document never ends"),
    ],
)
def test_a_broken_dockerfile_is_refused(load, text, message):
    with pytest.raises(ManifestError, match=message):
        load(text)

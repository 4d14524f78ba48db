"""What goes wrong before an engine is needed. The tests have none unless they start one."""

import pytest

from lagproof.cli.commands import run
from tests.rehearse.support import deployment, service, write


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Install and start Docker or Podman. Or, to use this machine's programs"),
        (["--sandbox", "container"], "The container sandbox cannot work"),
        (["--sandbox", "process"], "Or run the image, with --sandbox container"),
        (["--sandbox", "process", "--image", "a"], "The process sandbox runs no image"),
        (["--to-image", "a", "--event", "drain"], "A drain changes no image"),
        (["--image", "web=--privileged"], "write it as [NAME=]REF"),
        (["--dockerfile", "absent"], "does not exist"),
    ],
)
def test_a_bad_image_option_is_status_2_with_a_remedy(tmp_path, capsys, arguments, words):
    path = write(tmp_path, service(), deployment(command=None))
    assert run(["rehearse", str(path), *arguments]) == 2
    assert words in capsys.readouterr().err

"""`lagproof report`."""

import sys
from pathlib import Path

import click

from lagproof.cli.conclusion import Destinations, html_option
from lagproof.cli.parameters import json_option, strict_option
from lagproof.diagnose import diagnose
from lagproof.recording import jsonl


@click.command("report")
@click.argument("recording")
@json_option
@html_option
@strict_option
def command_line(recording: str, json_file: str | None, html: str | None, strict: bool) -> int:
    """Diagnose a saved run again.

    RECORDING is a file that `rehearse --record` wrote, or - for standard input.
    """
    to = Destinations(json=json_file, html=html)
    to.check([recording])
    try:
        data = sys.stdin.buffer.read() if recording == "-" else Path(recording).read_bytes()
    except OSError as error:
        raise jsonl.RecordingError(
            f"{recording}: cannot read it: {error.strerror}.\n"
            "Give the file that `lagproof rehearse --record FILE` wrote."
        ) from None
    return to.report(diagnose(jsonl.load(data, recording), strict=strict))

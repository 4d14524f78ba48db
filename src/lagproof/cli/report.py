"""`lagproof report`."""

from typing import Any

import click

from lagproof.cli.commands import STATUS
from lagproof.cli.parameters import html_option, ignore_option, json_option, strict_option
from lagproof.commands.reporting import Reporting
from lagproof.recording import jsonl


@click.command("report")
@click.argument("recording")
@json_option
@html_option
@strict_option
@ignore_option
def command_line(recording: str, **given: Any) -> int:
    """Diagnose a saved run again.

    RECORDING is a file that `rehearse --record` wrote, or - for standard input.
    """
    reporting = Reporting(**given)
    reporting.check([recording])
    return STATUS[reporting.report(jsonl.read(recording))]

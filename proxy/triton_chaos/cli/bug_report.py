"""`bug-report`: a run as an issue, its models and a script."""

from pathlib import Path

import click

from triton_chaos.cli.options import PATH
from triton_chaos.core.masking import safe
from triton_chaos.experiment.bug_report import write_bug_report
from triton_chaos.experiment.bug_report.run import read_run


@click.command("bug-report")
@click.argument("run", type=PATH)
@click.option(
    "-o", "--output", type=PATH, default="bug-report", show_default=True, metavar="DIR", help="A new folder."
)
@click.option(
    "--model-repository", type=PATH, metavar="DIR", help="Where the models are.  [default: the run's]"
)
@click.option("--keep-inputs", is_flag=True, help="Leave the prompts and other given inputs in.")
def command(run: Path, output: Path, model_repository: Path | None, keep_inputs: bool) -> None:
    """Write what a maintainer of Triton asks for: issue.md, models/ and reproduce.py. Nothing is sent anywhere.

    RUN is the folder of a `repro` run or one of its trials, or of a hunt or one of its findings.
    """
    found = read_run(run, model_repository)
    remarks = write_bug_report(found, output, keep_inputs=keep_inputs)
    remarks += [f"Another finding, for a report of its own: {each}" for each in found.others]
    for remark in remarks:
        click.echo(safe(remark), err=True)
    click.echo(safe(str(output / "issue.md")))

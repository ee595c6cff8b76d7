"""The command line. Each command is `command` in the module of its name, loaded only when it is needed."""

import io
import logging
import os
import sys
from importlib import import_module

import click

from triton_chaos.core.errors import ChaosError, unknown
from triton_chaos.core.masking import SafeFormatter, safe

PROGRAM = "triton-chaos-proxy"
COMMANDS = {
    "faults": "List the faults, or describe one.",
    "checks": "List the checks.",
    "ctl": "Change and query a running proxy.",
    "repro": "Reproduce a known Triton failure, beside a control.",
    "hunt": "Search for the faults that bring a server down.",
    "sites": "List the places at which a server's threads can be paused.",
    "diagnose": "Read a saved Triton log for crashes and stuck requests.",
    "inspect": "Summarise a recording, or list its requests or frames.",
    "report": "Make a recording into one HTML page.",
    "bug-report": "Write a failed run as an issue for Triton, with its models and a script.",
    "export": "Write a recording as pcapng, or as a copy that is safe to share.",
    "replay": "Send a recording's traffic to a server again.",
}


def main() -> None:
    (handler := logging.StreamHandler()).setFormatter(SafeFormatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("triton_chaos").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:])
    except ChaosError as error:
        click.echo("Error: " + safe(str(error), keep="\n"), err=True)
        sys.exit(error.exit_status)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        sys.exit(130)
    except OSError as error:
        # What is still buffered would fail again when the interpreter exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            click.echo(f"Error: {safe(str(error))}", err=True)
            sys.exit(3)


def _run(arguments: list[str]) -> None:
    name, program, prefix = "run", PROGRAM, "TRITON_CHAOS"
    if arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        program, prefix = f"{PROGRAM} {name}", f"{prefix}_{name.upper().replace('-', '_')}"
        if name not in COMMANDS:
            raise unknown("command", name, COMMANDS)
    command: click.Command = import_module(f"{__name__}.{name.replace('-', '_')}").command
    status = command.main(
        arguments,
        program,
        standalone_mode=False,
        help_option_names=["-h", "--help"],
        auto_envvar_prefix=prefix,
    )
    sys.stdout.flush()
    if isinstance(status, int):
        sys.exit(status)

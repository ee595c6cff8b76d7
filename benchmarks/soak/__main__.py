import logging
import sys
import time

import click

from benchmarks.soak.trials import TRIALS, run

_EPILOG = "\b\n" + "\n".join(f"{name:12} {trial.__doc__}" for name, trial in TRIALS.items())


@click.command(epilog=_EPILOG)
@click.argument("names", nargs=-1, type=click.Choice(list(TRIALS)), metavar="[NAME]...")
@click.option("--short", is_flag=True, help="Smaller sizes and fewer cases, for about a minute in all.")
def main(names, short):
    """Runs these trials against the proxy, or all of them. Exits with 1 if one fails."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    failed = []
    for name in names or TRIALS:
        began = time.monotonic()
        report = run(name, short=short)
        faults = [f"FAILED: {claim}" for claim in report.broken + report.exceeded]
        failed += [name] * bool(faults)
        click.echo(f"{name}: {'failed' if faults else 'passed'} in {time.monotonic() - began:.0f} s")
        click.echo("".join(f"    {line}\n" for line in report.lines + faults), nl=False)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


main()

"""The options that `repro` and `hunt` share."""

import click

from triton_chaos.cli.options import FOLDER, option_group
from triton_chaos.cli.watch_options import check_file_option, fail_on_option, skip_check_option

check_options = option_group("checks", dict, [check_file_option, fail_on_option, skip_check_option])
"""A command receives them as `checks`: lists, by the names that they have in a case and in `Watch`."""
relative_to_option = click.option(
    "--relative-to",
    type=FOLDER,
    metavar="DIR",
    help="Where a case's relative paths start.  [default: its folder]",
)

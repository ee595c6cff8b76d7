"""Programs that some tests drive. `.ci/run` installs them all."""

import os
import shutil

import pytest


def need(program):
    """The program's path. Without it the test is skipped, or fails in CI."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")
    return path

"""The command line, run as a user runs it."""

import contextlib
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.forks import run_forked

COMMAND = [sys.executable, "-m", "triton_chaos"]


def run_cli(*args, timeout=200, **options):
    result = run_forked(list(map(str, args)), timeout=timeout, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def wait_until(condition, seconds=60):
    """Returns what `condition` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class RunningProxy:
    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path
        wait_until(lambda: "listening on" in self.log or process.poll() is not None, 200)
        assert process.poll() is None, self.log
        self.address = re.search(r"listening on ([^\s,]+)", self.log)[1]
        admin = re.search(r"admin API on http://(\S+)", self.log)
        self.admin = admin and admin[1]

    @property
    def log(self):
        return self._log_path.read_text()

    def stop(self, number=signal.SIGINT):
        """Returns what it printed to stdout."""
        self.process.send_signal(number)
        output = self.process.communicate(timeout=60)[0]
        assert "Traceback" not in self.log, self.log
        return output


@contextlib.contextmanager
def running_proxy(*args, **options):
    """The proxy on a free port, in a temporary working directory unless `cwd` is given."""
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "stderr").open("w") as log:
        command = [*COMMAND, "--listen", "127.0.0.1:0", *map(str, args)]
        options = {"cwd": folder, **options}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, **options) as process:
            try:
                yield RunningProxy(process, Path(log.name))
            finally:
                process.kill()

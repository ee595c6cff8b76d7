"""Runs the command line in forks of one process that has imported it, since the imports are most of a short run.

That process reads a job from each line of its input, and prints the fork's pid and then its exit status.
"""

import functools
import gc
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from triton_chaos import cli

STREAMS = ("stdin", "stdout", "stderr")


def run_forked(arguments, *, timeout, cwd=".", env=None, input=""):
    """Like `subprocess.run` with captured text. One that runs out of time is killed."""
    parent = _parent()
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in STREAMS)
        stdin.write_text(input)
        job = [arguments, str(Path(cwd).absolute()), dict(env or os.environ), folder]
        parent.stdin.write(json.dumps(job).encode() + b"\n")
        pid, ended = int(parent.stdout.readline()), False
        try:
            ended = select.select([parent.stdout], [], [], timeout)[0]
        finally:
            if not ended:
                os.kill(pid, signal.SIGKILL)
            status = int(parent.stdout.readline())
        assert ended, f"{arguments} took over {timeout} s:\n{stderr.read_text()}"
        return subprocess.CompletedProcess(arguments, status, stdout.read_text(), stderr.read_text())


@functools.cache
def _parent():
    """It ends when its input does, which is with this process."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    return subprocess.Popen([sys.executable, "-m", __name__], cwd=Path(__file__).parents[2], **pipes)


def _next_job():
    """Returns only in a fork."""
    while line := sys.stdin.readline():
        job = json.loads(line)
        if not (pid := os.fork()):
            return job
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def main():
    for name in ("run", "session", *cli.COMMANDS):
        import_module(f"triton_chaos.cli.{name.replace('-', '_')}")
    gc.freeze()
    sys.argv[1:], cwd, environment, folder = _next_job()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(STREAMS):
        os.dup2(os.open(Path(folder, name), os.O_RDWR | os.O_CREAT), number)
    cli.main()


if __name__ == "__main__":
    main()

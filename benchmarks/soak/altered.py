"""The command line in a changed world: `python -m benchmarks.soak.altered CHANGES ARGUMENT...`.

CHANGES is a JSON object. `disk_rate` slows each write of the recording to that many bytes a second. Any other
key lowers that one of the relay's limits, so that a short soak need not wait for the real one.
"""

import json
import os
import sys
import time

from triton_chaos.cli import main
from triton_chaos.wire import limits


def slow_down_disk(rate):
    writev = os.writev

    def slowly(fd, pieces):
        written = writev(fd, pieces)
        time.sleep(written / rate)
        return written

    os.writev = slowly


if __name__ == "__main__":
    changes = json.loads(sys.argv.pop(1))
    if "disk_rate" in changes:
        slow_down_disk(changes.pop("disk_rate"))
    vars(limits).update(changes)
    main()

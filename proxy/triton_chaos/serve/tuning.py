"""Settings for a process that does nothing but run the proxy. They are not for a user's own process."""

import contextlib
import ctypes
import gc
import sys

from triton_chaos.wire.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """Call it once the proxy has started."""
    # A full collection over the imports would stall the relay for milliseconds.
    gc.freeze()
    # By default one faulted call in 30 would meet a collection, which makes its timer some 300 µs late.
    gc.set_threshold(5000)
    # By default the recorder's thread may keep a timer that is due waiting for 5 ms.
    sys.setswitchinterval(50e-6)
    # glibc would hand each recorded tensor's memory back to the kernel, and fault it in again for the next.
    with contextlib.suppress(AttributeError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 * MIB)

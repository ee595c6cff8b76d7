"""Wakes the event loop at a time on `time.monotonic`, to within microseconds where the system can.

uvloop's timers tick in milliseconds, and Triton's cancellation races sit within 300 µs. Linux has timerfd for
that; elsewhere the loop's own timers serve. A core that sleeps takes 100 µs and more to wake, so for an exact time
the loop is woken early, and polls its sockets until then.
"""

import asyncio
import ctypes
import os
import struct
import sys
import time
from collections.abc import Callable

LEAD_SECONDS = 50e-6
"""About what it takes from an alarm to the bytes on the wire."""
_POLLING_SECONDS = 200e-6
_ABSOLUTE = 1
_TIMER_SPEC = struct.Struct("4l")
"""An interval, which stays zero, and a time, each in seconds and nanoseconds."""
_FARTHEST = 3600.0


def open_alarm(ring: Callable[[], None]) -> "PreciseAlarm | LoopAlarm":
    """Its `set` replaces the earlier setting. It may ring early, so `ring` reads the clock."""
    if sys.platform == "linux":
        try:
            return PreciseAlarm(ring)
        except (OSError, AttributeError):
            pass
    return LoopAlarm(ring)


class LoopAlarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._ring = ring
        self._handle: asyncio.Handle | None = None

    def set(self, when: float, exact: bool = False) -> None:
        self.close()
        self._handle = self._loop.call_later(min(max(0, when - time.monotonic()), _FARTHEST), self._ring)

    def close(self) -> None:
        if self._handle is not None:
            self._handle.cancel()


class PreciseAlarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        libc = ctypes.PyDLL(None)
        self._settime = libc.timerfd_settime
        self._fd: int = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            raise OSError("no timerfd")
        self._ring = ring
        self._armed, self._when = False, 0.0
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._fd, self._expired)

    def set(self, when: float, exact: bool = False) -> None:
        self._armed, self._when = True, min(when, time.monotonic() + _FARTHEST)
        self._program(max(1e-9, self._when - exact * _POLLING_SECONDS))

    def _program(self, when: float) -> None:
        """Setting it, even to zero, also clears an expiry, so the descriptor is never read."""
        self._settime(self._fd, _ABSOLUTE, _TIMER_SPEC.pack(0, 0, int(when), int(when % 1 * 1e9)), None)

    def _expired(self) -> None:
        if time.monotonic() < self._when:
            return  # The descriptor stays readable, so the loop comes back at once.
        self._armed = False
        try:
            self._ring()
        finally:
            if not self._armed:
                self._program(0)

    def close(self) -> None:
        self._loop.remove_reader(self._fd)
        os.close(self._fd)
        self._fd = -1

"""Tells a server that is gone from one that has only ended a connection, as faults can make it do."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from triton_chaos.watch.life import TICK, Life
from triton_chaos.watch.prober import Prober
from triton_chaos.wire.connection import Connection

if TYPE_CHECKING:
    from triton_chaos.watch.probe import Probe

_PROBE_SECONDS = 1.0
_DESCRIPTORS_FOR_PROBES = 16


class Loss:
    def __init__(self, life: Life, prober: Prober) -> None:
        self._life, self._prober = life, prober
        self._suspected = asyncio.Event()
        self._calls_were_cut = False

    def server_ended(self, connection: Connection) -> None:
        """An idle HTTP connection that the server closes is routine."""
        self._life.cut_off(connection)
        self._calls_were_cut = self._calls_were_cut or bool(connection.calls)
        if connection.calls or connection.protocol == "grpc" or connection.relay is None:
            self._suspected.set()

    async def await_and_confirm(self) -> None:
        await self._suspected.wait()
        await asyncio.sleep(TICK)  # A dying process closes its sockets one by one.
        await self.confirm()

    async def confirm(self) -> None:
        """Looks into the connections that the server has ended since the last time."""
        if not self._suspected.is_set():
            return
        life, cut = self._life, self._calls_were_cut
        self._suspected.clear()
        self._calls_were_cut = False
        try:
            await life.look()
            if life.down or not (life.has_been_up or (cut and not life.managed)):
                return
            # Behind a forwarded port, as in a container, a dead server still seems to accept.
            if not await self._prober.accepts() or (cut and await self._refuses_probes()):
                await self._conclude()
        except asyncio.CancelledError:  # The watchdog is stopping, and will ask once more.
            self._suspected.set()
            self._calls_were_cut = cut
            raise

    async def judge(self, probes: Sequence[Probe], *, must_be_up: bool) -> None:
        """A server that has never been up may be starting, which is no finding unless it `must_be_up`."""
        life = self._life
        if any(probe.ok for probe in probes):
            life.answered()
        elif (
            all(probe.outcome == "unreachable" for probe in probes)
            and (must_be_up or life.has_been_up)
            and (self._prober.can_get_through or not await self._prober.accepts())
        ):
            await self._conclude()

    async def _conclude(self) -> None:
        """A proxy that is out of descriptors reaches nothing, which says nothing of the server."""
        if _has_spare_descriptors():
            await self._life.unreachable()

    async def _refuses_probes(self) -> bool:
        if not self._prober.can_get_through:
            return False
        return all(probe.outcome == "unreachable" for probe in await self._prober.endpoints(_PROBE_SECONDS))


def _has_spare_descriptors() -> bool:
    with contextlib.ExitStack() as stack:
        try:
            for _ in range(_DESCRIPTORS_FOR_PROBES):
                stack.enter_context(socket.socket())
        except OSError:
            return False
    return True

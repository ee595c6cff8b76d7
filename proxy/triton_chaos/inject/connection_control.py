"""What a fault can do to a connection. The HTTP/2 actions do nothing on HTTP/1.1."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from triton_chaos.inject.call_control import piece_size
from triton_chaos.inject.effects import Effect
from triton_chaos.wire.hooks import without
from triton_chaos.wire.http2 import frames, own_traffic
from triton_chaos.wire.pacing import Pacer, Valve
from triton_chaos.wire.peers import PEERS, Peer
from triton_chaos.wire.shaper import Shaping

if TYPE_CHECKING:
    from triton_chaos.inject.fault_run import FaultRun

_FIRST_CALL_SECONDS = 1.0
_LIMITED_SETTINGS = {name: number for number, name in frames.SETTING_NAMES.items() if number in (1, 3, 4, 5)}


class ConnectionControl:
    def __init__(self, run: FaultRun) -> None:
        self._run = run
        self._connection = run.connection

    @property
    def is_extra(self) -> bool:
        """Whether it came from `open_extra`."""
        return self._connection.client is None

    # HTTP/2.

    def ping(self, to: Peer) -> bool:
        """Sends a PING whose ACK goes no further. False if that peer is too far behind to get one."""
        relay = self._run.http2
        if relay is None or not relay.control.ping(PEERS.index(to), self._run.armed.name):
            return False
        self._run.acted("ping")
        return True

    def limit_setting(self, to: Peer, name: str, value: int | None, *, repeat: bool = False) -> None:
        """Tells that peer at most this HEADER_TABLE_SIZE, MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE or
        MAX_FRAME_SIZE, until the fault is removed or `value` is None. With `repeat`, even if it knows."""
        relay = self._run.http2
        if relay is None:
            return
        if (to, name) != ("client", "MAX_CONCURRENT_STREAMS"):
            self._run.acted("limit_setting")
        elif value is None:
            relay.stream_valves.pop(self._run.armed, None)
        else:
            relay.stream_valves[self._run.armed] = Valve(*self._run.once_it_holds("limit_setting"), value)
            relay.check_streams()
        self._run.limit_setting(PEERS.index(to), _LIMITED_SETTINGS[name], value, repeat=repeat)

    def limit_window(self, sender: Peer, size: int) -> Effect:
        """Withholds connection credit from that peer above `size`. What it already has cannot be taken back."""
        if (relay := self._run.http2) is None:
            return Effect(self._run, lambda: None)
        ledger, valve = (
            relay.ledgers[PEERS.index(sender)],
            Valve(*self._run.once_it_holds("limit_window"), size),
        )
        ledger.valves += (valve,)
        relay.diverge(valve.fault)

        def remove() -> None:
            ledger.valves = without(ledger.valves, valve)
            self._run.impeded()
            self._connection.mark_dirty()

        return Effect(self._run, remove)

    def goaway(self, to: Peer, code: str = "NO_ERROR", debug: str = "", *, graceful: bool = True) -> None:
        """A graceful GOAWAY lets open calls finish. Otherwise the connection closes at once."""
        if (relay := self._run.http2) is None:
            return
        young = self._run.runtime.now - self._connection.started < _FIRST_CALL_SECONDS
        if graceful and to == "client" and young and not relay.newest_call:
            # The call for which it connected is on its way, and a client would refuse that itself.
            self._run.later(0.002, lambda: self.goaway(to, code, debug), exact=False)
        else:
            number, cause = frames.ERRORS.index(code), self._run.acted("goaway")
            relay.control.send_away(PEERS.index(to), number, debug.encode()[:1024], cause, graceful=graceful)

    def send_ballast(self, size: int, then: Callable[[], object] = lambda: None) -> bool:
        """Uploads `size` bytes in a health call that the client never sees, and runs `then` when that is over."""
        relay, run = self._run.http2, self._run
        if relay is None or not own_traffic.send_ballast(
            relay, size, run.armed.name, lambda: run.guarded(then)
        ):
            return False
        run.acted("ballast")
        return True

    def open_extra(self) -> None:
        """Opens an HTTP/2 connection to the upstream that has no client, with this fault on it."""
        client = own_traffic.IdleClient(self._run.runtime)
        client.start()
        run = self._run.begin_again_on(client.connection)
        Effect(run, lambda: client.connection.close("its fault has ended", cause=run.armed.name))

    # TCP.

    def close(self, *, reset: bool = False) -> None:
        """Closes both legs with FIN or RST, dropping what the proxy still holds."""
        connection = self._connection
        for writer in connection.writers:
            if writer.shaper is not None:
                writer.shaper.clear()
        if connection.reason is not None:
            return
        cause = self._run.acted("reset" if reset else "close")
        connection.close(f"{cause} closed it", reset=reset, cause=cause)

    def delay_bytes(self, to: Peer, seconds: Callable[[], float]) -> Effect:
        """Delays each write to that peer by a fresh `seconds()`. The order holds."""
        return self._shape(to, "delay_bytes", delay=seconds)

    def pace_bytes(
        self, to: Peer, rate: float, piece: Callable[[], int] | None = None, gap: float = 0
    ) -> Effect:
        """Writes at `rate` a second (0 stalls), in pieces of a fresh `piece()` bytes at least `gap` apart."""
        pacer = Pacer(*self._run.once_it_holds("pace_bytes"), rate, piece or (lambda: piece_size(rate)), gap)
        return self._shape(to, "pace_bytes", pacer=pacer)

    def limit_bytes(self, to: Peer, size: int, *, reset: bool = False) -> Effect:
        """Closes the connection once that peer has been sent exactly `size` more bytes."""
        return self._shape(to, "limit_bytes", bytes_left=size, at_limit=lambda: self._cut_off(reset))

    def delay_close(self, to: Peer, seconds: float) -> Effect:
        return self._shape(to, "delay_close", close_delay=seconds)

    def _cut_off(self, reset: bool) -> None:
        self._run.acted("limit_bytes")
        self.close(reset=reset)

    def _shape(self, to: Peer, action: str, **wishes: Any) -> Effect:
        shaping = Shaping(self._run.armed.name, lambda: self._run.acted(action), **wishes)
        shaper = self._connection.writers[PEERS.index(to)].shape()
        shaper.shapings.append(shaping)

        def remove() -> None:
            shaper.shapings.remove(shaping)
            self._run.impeded()
            self._connection.mark_dirty()

        return Effect(self._run, remove)

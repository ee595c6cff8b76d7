from collections.abc import Sequence

from triton_chaos.faultapi import SIZE, TIME, TOWARDS, Effect, Fault, Peer, choice, param

_SENDERS: dict[str, list[Peer]] = {"client": ["server"], "server": ["client"], "both": ["server", "client"]}


class FlowPressure(Fault):
    """Shrinks flow-control windows, and can swing them up and down, through zero too.

    Results stay byte-correct. A window can only limit what has not been granted: a new connection starts
    with 64 KiB, and `scope=connection` cannot take back what an open connection already has.
    """

    name = "flow_pressure"
    example = "flow_pressure:window=0,high=4KiB,period=200ms"
    variants = ("window=1..64", "window=64B..4KiB", "window=0,high=64KiB,period=2..200ms", "scope=connection")
    protocols = ("grpc",)

    window: int = param(SIZE, "1KiB", "The most that may be in flight.", at_most="1GiB")
    scope: str = param(
        choice("stream", "connection"), "stream", "Which window; `connection` selects connections."
    )
    to: str = param(TOWARDS, "both", "Whose incoming data: `client` for responses, `server` for requests.")
    high: int | None = param(SIZE, None, "Swing between `window` and this.", at_least="1", at_most="1GiB")
    period: float = param(TIME, "200ms", "One whole swing.", at_least="2ms", at_most="1h")

    limits: Sequence[Effect] = ()

    def check(self) -> None:
        if self.scope == "connection":
            self.unit = "connection"

    def prepare(self) -> None:
        # A client sends its request along with its headers, so its window has to be small beforehand.
        if self.scope == "stream" and "client" in _SENDERS[self.to]:
            self.connection.limit_setting("client", "INITIAL_WINDOW_SIZE", self.window)

    def start(self) -> None:
        size = self.window
        if self.high is not None:
            # The streams of a connection share one initial window, so they all swing by the same clock.
            half = self.period / 2
            beat = int(self.now / half + 1e-6)
            size = self.high if beat % 2 else self.window
            self.later((beat + 1) * half - self.now, self.start)
        for limit in self.limits:
            limit.undo()
        unit = self.call if self.scope == "stream" else self.connection
        self.limits = [unit.limit_window(sender, size) for sender in _SENDERS[self.to]]

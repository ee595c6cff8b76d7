from triton_chaos.faultapi import TIME, TOWARDS, Fault, param, peers


class Latency(Fault):
    """Delays every byte, as a long link does."""

    name = "latency"
    example = "latency:time=40ms,jitter=10ms,to=both"
    variants = ("time=1..20ms,jitter=0..10ms,to=both",)
    unit = "connection"

    time: float = param(TIME, "100ms", "How long, each way.", at_most="1h")
    jitter: float = param(TIME, "0", "Each delay is up to this much shorter or longer.", at_most="1h")
    to: str = param(TOWARDS, "client", "Whose incoming bytes.")

    def start(self) -> None:
        for peer in peers(self.to):
            self.connection.delay_bytes(peer, self.draw)

    def draw(self) -> float:
        return max(0, self.time + self.random.uniform(-self.jitter, self.jitter))

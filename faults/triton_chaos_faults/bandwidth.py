from triton_chaos.faultapi import RATE, TOWARDS, Fault, param, peers


class Bandwidth(Fault):
    """Limits each connection to a rate."""

    name = "bandwidth"
    example = "bandwidth:rate=100KB/s"
    variants = ("rate=8..512KiB/s,to=both",)
    unit = "connection"

    rate: int = param(RATE, "1MiB/s", "How fast, each way.", at_least="1", at_most="100GiB")
    to: str = param(TOWARDS, "client", "Whose incoming bytes.")

    def start(self) -> None:
        for peer in peers(self.to):
            self.connection.pace_bytes(peer, self.rate)

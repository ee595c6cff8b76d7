from triton_chaos.faultapi import RATE, SIZE, Fault, param


class SlowWriter(Fault):
    """Trickles requests to the server, which has to wait with half-read messages."""

    name = "slow_writer"
    example = "slow_writer:rate=1KiB/s,piece=16"
    variants = ("rate=1..64KiB/s,piece=1..64",)

    rate: int = param(RATE, "64KiB/s", "How fast. 0 sends the headers and no more.", at_most="10GiB")
    piece: int | None = param(SIZE, None, "Bytes a write. Default: a twentieth of the rate.", at_least="1")

    def start(self) -> None:
        self.call.pace("client", self.rate, self.piece)

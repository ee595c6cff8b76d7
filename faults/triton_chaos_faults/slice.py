import math

from triton_chaos.faultapi import SIZE, TIME, TOWARDS, Fault, param, peers


class Slice(Fault):
    """Splits the bytes into small writes with a gap between them, so that frames arrive in pieces.

    Triton's HTTP server (2.51 was tried) garbles a path that arrives in two pieces, and mostly answers 404.
    """

    name = "slice"
    example = "slice:size=8,variation=7,to=server"
    variants = ("size=1..64,to=server", "size=16..512,to=both")
    unit = "connection"

    size: int = param(SIZE, "64", "Bytes a write.", at_least="1", at_most="1GiB")
    variation: int = param(SIZE, "0", "Each write is up to this much smaller or larger.", at_most="1GiB")
    gap: float = param(TIME, "100us", "Between two writes.", at_least="1us", at_most="1h")
    to: str = param(TOWARDS, "client", "Whose incoming bytes.")

    def start(self) -> None:
        for peer in peers(self.to):
            self.connection.pace_bytes(peer, math.inf, self.draw, self.gap)

    def draw(self) -> int:
        return self.size + self.random.randint(-self.variation, self.variation)

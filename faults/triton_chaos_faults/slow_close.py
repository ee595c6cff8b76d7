from triton_chaos.faultapi import TIME, TOWARDS, Fault, param, peers


class SlowClose(Fault):
    """Passes a close on late, so that one peer talks to another that has gone."""

    name = "slow_close"
    example = "slow_close:time=5s,to=server"
    variants = ("time=10..500ms",)
    unit = "connection"

    time: float = param(TIME, "1s", "How long the FIN or RST is held.", at_most="4m")
    to: str = param(TOWARDS, "both", "Who learns late.")

    def start(self) -> None:
        for peer in peers(self.to):
            self.connection.delay_close(peer, self.time)

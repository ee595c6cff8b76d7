from triton_chaos.faultapi import FLAG, TIME, TOWARDS, Fault, Held, Peer, param


class PingAckDelay(Fault):
    """Delays or drops the answers to pings, which skews BDP estimates and trips keepalive timeouts."""

    name = "ping_ack_delay"
    example = "ping_ack_delay:drop=true,to=client"
    variants = ("time=1..500ms", "drop=true")
    unit = "connection"
    protocols = ("grpc",)

    time: float = param(TIME, "1s", "How long each ACK is held.")
    drop: bool = param(FLAG, "false", "Drop it instead.")
    to: str = param(TOWARDS, "server", "Who waits for the ACK.")

    def on_ping_ack(self, sender: Peer, ack: Held) -> None:
        if sender == self.to:
            return
        self.tally("acks")
        if self.drop:
            ack.drop()
        else:
            ack.delay(self.time)

from triton_chaos.faultapi import COUNT, FLAG, Fault, MessageControl, param


class HalfClose(Fault):
    """Tells the server early that the client has finished sending. Responses still flow.

    Over gRPC that is END_STREAM, which a unary client sends after its request anyway. Over HTTP it is a FIN.
    """

    name = "half_close"
    example = "half_close:after=2"
    variants = ("after=0..3", "after=0..1,middle=true")

    after: int = param(COUNT, "1", "The server gets this many requests first.")
    middle: bool = param(FLAG, "false", "And half of the next one.")

    requests = 0

    def on_request(self, message: MessageControl) -> None:
        self.requests += 1
        if self.requests > self.after:
            message.when("middle" if self.middle else "start", self.call.half_close)
        elif self.requests == self.after and not self.middle:
            message.when("end", self.call.half_close)

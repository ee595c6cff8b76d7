from triton_chaos.faultapi import RATE, TIME, Fault, param


class SlowReader(Fault):
    """Reads responses slowly or not at all, so that the server feels the backpressure.

    Over gRPC the server gets no more credit than the rate allows. Over HTTP its socket is left unread, and it
    feels that once the socket buffers are full. With no parameter, the rate is 64KiB/s.
    """

    name = "slow_reader"
    example = "slow_reader:stall=2s,model=llama*"
    variants = ("rate=1..64KiB/s", "stall=10..500ms")

    rate: int | None = param(RATE, None, "How fast to read, after any stall.", at_least="1", at_most="10GiB")
    stall: float | None = param(TIME, None, "Read nothing for this long first, or `forever`.")

    def start(self) -> None:
        if self.stall is not None:
            self.later(self.stall, self.call.throttle("server", 0).undo)
        if self.rate is not None or self.stall is None:
            self.call.throttle("server", self.rate or 64 * 1024)

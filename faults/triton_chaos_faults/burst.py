from triton_chaos.faultapi import COUNT, TIME, Effect, Fault, MessageControl, choice, param


class Batch(list[Effect]):
    """The holds of all requests, on all connections."""

    def release(self) -> None:
        for hold in self:
            hold.undo()
        self.clear()


class Burst(Fault):
    """Holds requests or responses, across connections, and then releases them all at once."""

    name = "burst"
    example = "burst:count=32,wait=1s"
    variants = ("count=2..32,wait=5..100ms", "of=responses,count=2..64,wait=5..100ms")
    unit = "request"

    of: str = param(choice("requests", "responses"), "requests", "What to hold.")
    count: int = param(COUNT, "8", "Release when this many are held.", at_least="1", at_most="10000")
    wait: float = param(TIME, "100ms", "Or when the oldest has waited this long.", at_most="1h")

    def on_request(self, message: MessageControl) -> None:
        if self.of == "requests":
            self.gather(message)

    def on_response(self, message: MessageControl) -> None:
        if self.of == "responses":
            self.gather(message)

    def gather(self, message: MessageControl) -> None:
        batch, hold = self.shared(Batch), message.hold()
        batch.append(hold)
        if len(batch) >= self.count:
            batch[:] = [each for each in batch if each.active]
        if len(batch) >= self.count:
            batch.release()
        else:
            self.later(self.wait, lambda: batch.release() if hold.active else None)

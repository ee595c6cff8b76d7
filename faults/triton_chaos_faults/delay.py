from triton_chaos.faultapi import TIME, Fault, MessageControl, choice, param


class Delay(Fault):
    """Delays a request or its responses. Other requests on the same stream go by."""

    name = "delay"
    example = "delay:time=200ms,jitter=50ms,at=between"
    variants = ("time=0..20ms", "time=0..20ms,at=first", "time=0..5ms,at=between", "time=0..50ms,at=final")
    unit = "request"

    time: float = param(TIME, "200ms", "How long.")
    jitter: float = param(TIME, "0", "Each delay is up to this much shorter or longer.", at_most="1h")
    at: str = param(
        choice("request", "first", "between", "final"),
        "request",
        "The request, its first response, the gap between each two responses, or its final response.",
    )

    last_due: float | None = None

    def pause(self) -> float:
        return (
            max(0, self.time + self.random.uniform(-self.jitter, self.jitter)) if self.jitter else self.time
        )

    def on_request(self, message: MessageControl) -> None:
        if self.at == "request":
            message.delay(self.pause())

    def on_response(self, message: MessageControl) -> None:
        due = self.now
        if (self.at == "first" and self.last_due is None) or (self.at == "final" and message.final):
            due += self.pause()
        elif self.at == "between" and self.last_due is not None and not message.closing:
            due = max(due, self.last_due) + self.pause()
        self.last_due = due
        message.delay(due - self.now)

from triton_chaos.faultapi import COUNT, Fault, MessageControl, choice, param


class DropResponse(Fault):
    """Loses responses on their way to the client. The server believes that they arrived.

    A unary gRPC client gets a status with no message, and an HTTP client waits. The final response of an event
    stream is its end.
    """

    name = "drop_response"
    example = "drop_response:which=final"
    variants = ()
    unit = "request"

    which: str = param(choice("next", "final", "all"), "next", "One response, the final one, or all.")
    after: int = param(COUNT, "0", "Let this many of the request's responses through first.")

    responses = 0

    def on_response(self, message: MessageControl) -> None:
        self.responses += 1
        if self.responses <= self.after:
            return
        is_next = self.responses == self.after + 1 and not message.closing
        if {"next": is_next, "final": message.final, "all": True}[self.which]:
            message.drop()

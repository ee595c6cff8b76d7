from triton_chaos.faultapi import TIME, Fault, format_timeout, param, parse_timeout


class Deadline(Fault):
    """Shortens the `grpc-timeout` that the server sees, or adds one. The client's own clock is unchanged."""

    name = "deadline"
    example = "deadline:time=0..4ms"
    variants = ("time=0..4ms", "time=1..100ms")
    ends_calls = True
    protocols = ("grpc",)
    holds_headers = True

    time: float = param(TIME, "10ms", "The server's deadline, unless the client's is shorter.", at_most="24h")

    def start(self) -> None:
        current = parse_timeout(self.call.header("grpc-timeout"))
        if current is None or self.time < current:
            self.call.set_header("grpc-timeout", format_timeout(self.time))

from triton_chaos.faultapi import Fault


class Refuse(Fault):
    """Resets connections before the server hears of them, as if it were down. Open ones are reset too."""

    name = "refuse"
    example = "refuse:for=5s"
    variants = ()
    unit = "connection"

    def start(self) -> None:
        self.connection.close(reset=True)

from triton_chaos.faultapi import NUMBER, TOWARDS, Fault, choice, param, peers

SETTINGS = {
    "window": ("INITIAL_WINDOW_SIZE", (0, 1, 1024, 65535, None)),
    "frame_size": ("MAX_FRAME_SIZE", (16384, 65536, None)),
    "table_size": ("HEADER_TABLE_SIZE", (0, 256, None)),
}
"""None is the other peer's own value, which is never exceeded."""


class SettingsChurn(Fault):
    """Keeps sending SETTINGS with legal values drawn at random."""

    name = "settings_churn"
    example = "settings_churn:rate=200,setting=window"
    variants = ("rate=10..1000", "rate=10..1000,setting=window")
    unit = "connection"
    protocols = ("grpc",)

    rate: float = param(NUMBER, "50", "Frames a second on each connection.", at_least="0.001", at_most="1000")
    setting: str = param(choice(*SETTINGS, "all"), "all", "Which one changes.")
    to: str = param(TOWARDS, "server", "Who gets them.")

    def start(self) -> None:
        self.every(1 / self.rate, self.churn)

    def churn(self) -> None:
        for peer in peers(self.to):
            name, values = SETTINGS.get(self.setting) or self.random.choice(list(SETTINGS.values()))
            self.connection.limit_setting(peer, name, self.random.choice(values), repeat=True)
            self.tally("settings")

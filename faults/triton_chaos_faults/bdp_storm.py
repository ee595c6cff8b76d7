from collections.abc import Mapping

from triton_chaos.faultapi import COUNT, SIZE, TIME, Effect, Fault, Held, Peer, param

FIRST_LOAD = 48 * 1024
"""The estimate starts at 64 KiB and doubles whenever more than two thirds of it arrive within one ping."""
MOST_LOAD = 24 * 1024 * 1024
MOST_IN_FLIGHT = 32 * 1024 * 1024
TICK = 0.02
EXTRA_HOLD = 0.02
EXTRA_ROUNDS = 5


class Storm:
    """What all the connections of one storm share."""

    def __init__(self) -> None:
        self.extras = 0
        self.next_extra = 0.0
        self.in_flight = 0


class BdpStorm(Fault):
    """Drives the server's bandwidth-delay estimator: many BDP pings, and a window that sweeps upwards.

    Only inbound data makes a gRPC server ping, and client pings never reach the estimator. So this holds each
    ACK while it uploads ballast, twice as much each round, in health calls that run no model. An estimator
    never starts over, so a whole sweep needs a connection opened after the fault was added. While a client is
    connected, extra connections each make a short sweep and are replaced.
    """

    name = "bdp_storm"
    example = "bdp_storm:connections=16"
    unit = "connection"
    protocols = ("grpc",)

    window: int = param(SIZE, "32MiB", "Stop the sweep at this server window.", at_most="64MiB")
    hold: float = param(TIME, "150ms", "How long each ACK is held.", at_least="1ms", at_most="5s")
    connections: int = param(COUNT, "4", "Extra connections at a time, in all.", at_most="64")

    load = FIRST_LOAD
    loading = 0
    reached = 0
    rounds = 0
    pinged = False

    def start(self) -> None:
        self.storm = self.shared(Storm)
        self.every(TICK, self.tick)

    def stop(self) -> None:
        self.storm.extras -= self.connection.is_extra
        self.storm.in_flight -= self.loading

    @property
    def sweeping(self) -> bool:
        return self.reached < self.window and self.load <= MOST_LOAD

    def tick(self) -> None:
        storm = self.storm
        if self.sweeping and not self.pinged and not self.loading:
            self.upload(1)
        if not self.connection.is_extra and storm.extras < self.connections and self.now >= storm.next_extra:
            storm.extras += 1
            storm.next_extra = self.now + TICK / 2
            self.tally("extra_connections")
            self.connection.open_extra()

    def on_ping(self, sender: Peer) -> None:
        if sender == "server":
            self.pinged = True
            self.tally("server_pings")

    def on_ping_ack(self, sender: Peer, ack: Held) -> None:
        if sender == "server":
            return
        self.rounds += 1
        extra = self.connection.is_extra
        if extra and self.rounds > EXTRA_ROUNDS:
            self.later(0, self.connection.close)
        elif self.sweeping and self.storm.in_flight + self.load <= MOST_IN_FLIGHT:
            holds = [ack.hold(), ack.hold()]
            self.later(EXTRA_HOLD if extra else self.hold, lambda: self.release(holds))
            self.upload(self.load, holds)
            self.load *= 2
        else:
            self.pinged = False

    def upload(self, size: int, holds: list[Effect] | None = None) -> None:
        def done() -> None:
            self.loading -= size
            self.storm.in_flight -= size
            self.release(holds or [])

        self.loading += size
        self.storm.in_flight += size
        if self.connection.send_ballast(size, done):
            self.tally("ballast_bytes", size)
        else:
            done()

    def release(self, holds: list[Effect]) -> None:
        """The ACK goes once its time is up and its ballast has arrived."""
        if holds:
            holds.pop().undo()
            self.pinged = bool(holds)

    def on_settings(self, sender: Peer, settings: Mapping[str, int]) -> None:
        if sender == "server" and "INITIAL_WINDOW_SIZE" in settings:
            self.reached = settings["INITIAL_WINDOW_SIZE"]
            if not self.connection.is_extra:
                self.observe("window", self.reached)

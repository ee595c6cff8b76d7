"""What a replay does, step by step. Copies share actions, so nothing changes one. Times are the recording's."""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple

from triton_chaos.replay.answers import Answer, Outcome
from triton_chaos.replay.payload import Payload
from triton_chaos.wire.headers import Headers

Mark = tuple[float, int]
"""How far a call's answer has come: its whole responses, and the bytes of the next. Marks compare as tuples."""
UNANSWERED: Final[Mark] = (-1, 0)
HEADED: Final[Mark] = (0, 0)
OVER: Final[Mark] = (math.inf, 0)


class Anchor(NamedTuple):
    """An event on a call: its first `performed` actions were done, and its answer had reached `mark`."""

    call: int
    performed: int
    mark: Mark
    t: float


@dataclass(slots=True)
class Action:
    t: float
    lane: int
    """A call's number, or a connection's."""

    @property
    def size(self) -> int:
        """The bytes that it keeps in memory."""
        return 0


@dataclass(slots=True)
class Skip(Action):
    reason: str


@dataclass(slots=True)
class Connect(Action):
    protocol: str
    after: tuple[int, float] | None
    """The connection that had closed last, and when. No other connection follows that one."""
    settings: dict[int, int] | None
    """What an HTTP/2 client announces first. With None, the channel manages its own windows."""


@dataclass(slots=True)
class Control(Action):
    """A frame on stream 0."""

    kind: int
    payload: bytes
    anchor: Anchor | None


@dataclass(slots=True)
class AckDelay(Action):
    """How long the server waited for the ACK of a PING or of SETTINGS."""

    kind: int
    seconds: float


@dataclass(slots=True)
class Close(Action):
    """Comes when each call of the connection has ended, or waits at a `Park`."""

    reset: bool


@dataclass(slots=True)
class Open(Action):
    conn: int
    stream: int
    """Both as `inspect` shows them."""
    link: int
    """The lane of its connection."""
    headers: Headers
    first: Payload | None
    after: Anchor | None
    """The end of the call whose place on the connection it took."""
    follows: Anchor | None
    """The previous request of its sequence."""
    counted: bool
    """False for a call that the recorded proxy made itself."""
    changes_server: bool


@dataclass(slots=True)
class Step(Action):
    """An action on an open call. It followed `mark`, which the answer had reached at `mark_t`."""

    mark: Mark
    mark_t: float


@dataclass(slots=True)
class Send(Step):
    """A request's bytes on the wire, from `start` to `stop` or else to its end."""

    payload: Payload
    start: int
    stop: int | None
    last: bool
    """It ends the client's side of the call."""
    follows: Anchor | None

    @property
    def size(self) -> int:
        return (self.stop or self.payload.size) - self.start


@dataclass(slots=True)
class HalfClose(Step):
    pass


@dataclass(slots=True)
class Reset(Step):
    code: int


@dataclass(slots=True)
class Credit(Step):
    increment: int


@dataclass(slots=True)
class Park(Step):
    """Its connection was closed under it."""


@dataclass(slots=True)
class Expect(Action):
    answer: Answer
    mark: Mark

    @property
    def size(self) -> int:
        return self.answer.size


@dataclass(slots=True)
class Doubt(Action):
    """From here on, the recorded answer is not simply the server's."""

    reason: str


@dataclass(slots=True)
class Finish(Step):
    outcome: Outcome

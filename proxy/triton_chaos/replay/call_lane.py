"""Plays one recorded call, and hands its live answer to a judge.

It cancels a call only where the recording did, or after the timeout. Any other call that the recording leaves
open is half-closed and read to its end. Every wait for the server is bounded, and ends with the live call.
"""

import math
import time
from dataclasses import dataclass, field

from triton_chaos.record.calls import Call
from triton_chaos.record.messages import Message
from triton_chaos.record.pieces import Fading, Piece
from triton_chaos.replay import actions
from triton_chaos.replay.actions import HEADED, OVER, Action, Anchor, Mark, Open, Send, Step
from triton_chaos.replay.answers import Outcome, is_from_proxy, read_answer
from triton_chaos.replay.channel import Channel
from triton_chaos.replay.channel2 import Http2Channel
from triton_chaos.replay.judge import BY_FAULT, LIVE, RECORDED, Judge
from triton_chaos.replay.link_lane import LinkLane
from triton_chaos.replay.payload import Payload, has_body
from triton_chaos.replay.role import Progress
from triton_chaos.replay.stage import Lane, Moment, Stage
from triton_chaos.units import format_time
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.limits import MIB

ANCHOR_SECONDS = 2.0
"""How long an anchor is awaited, on top of twice the time that it took in the recording."""
_AHEAD_RESPONSES, _AHEAD_BYTES = 1024, 16 * MIB
_STOPPED = "the replay stopped before it was over"
_BROKEN_SEQUENCE = "an earlier request of its sequence had no whole answer"
_SEQUENCE_IDS = 2**30
"""Fresh ids lie between this and its double, which fits every type that a model may give them."""


@dataclass
class Copy:
    """One copy of one pass."""

    first_sequence: int
    stride: int
    links: dict[int, LinkLane] = field(default_factory=dict)
    calls: dict[int, "CallLane"] = field(default_factory=dict)
    broken_sequences: Fading[int, None] = field(default_factory=Fading)

    def sequence_id(self, number: int | None) -> int | None:
        if number is None:
            return None
        return _SEQUENCE_IDS + (self.first_sequence + number * self.stride) % _SEQUENCE_IDS


class CallLane(Lane):
    _channel: Channel
    _call: Call

    def __init__(self, stage: Stage, opening: Open, copy: Copy) -> None:
        super().__init__(stage, opening.t)
        self.opening, self._copy = opening, copy
        self.parked = False
        self._link = copy.links[opening.link]
        self._link.calls[opening.lane] = self
        self._link_actions = self._link.pushed
        self._previous = copy.calls.get(opening.after.call) if opening.after else None
        self._streamed = opening.headers.endpoint == "stream"
        self._judge = Judge(opening, stage.plan, stage.result, self._altered)
        self._progress = Progress()
        self._behind = 0.0
        """Responses that were awaited in vain, and that later anchors do not wait for again."""
        self._opened = self._half_closed = self._gave_up = False
        self._thirst = HEADED
        """The server gets the credit that it needs in order to come this far."""
        self._request: tuple[Payload, memoryview] | None = None
        self._unfinished_request = False
        self._sequences: set[int] = set()
        self._error: str | None = None
        self._finish: actions.Finish | None = None

    async def reached(self, anchor: Anchor) -> Moment:
        """Waits on behalf of another lane."""
        await self._wait(lambda: self.done or (anchor.mark < OVER and self.performed >= anchor.performed))
        if not self.done and self._opened:
            await self._reach(anchor.mark, anchor.t)
        return anchor.t, max(self.moment[1], self._progress.t)

    # The channel's listener.

    def see(self, piece: Piece) -> None:
        self._progress.see(piece)

    def respond(self, message: Message) -> None:
        if message.complete:
            self._progress.respond()
            if self.stage.plan.compare or self._call.response_headers.failed:  # type: ignore[union-attr]
                answer = read_answer(message, self._call)
                self._error = None if self._streamed else answer.error
                if not is_from_proxy(self._error):
                    self._judge.answered(LIVE, answer)

    def look(self) -> None:
        if HEADED < self._thirst > self._progress.mark and isinstance(self._channel, Http2Channel):
            self._channel.unblock(self._call.stream)
        self.signal.notify()

    # The lane.

    async def _begin(self) -> bool:
        stage, opening, link = self.stage, self.opening, self._link
        previous, self._previous = self._previous, None
        since = (-math.inf, 0.0)
        if previous and opening.after and (stage.anchored or link.protocol == "http"):
            since = await previous.reached(opening.after)
        await self._wait(lambda: link.performed >= self._link_actions or link.done, on=link.signal)
        since = max(since, link.moment)
        await self._follow(opening.follows)
        await self._wait(lambda: False, stage.due(opening.t, since if stage.plan.wire else None))
        if stage.ending:
            return False
        await self._open()
        if not self._streamed:
            first = opening.first
            what = (first.model, first.id) if first else (opening.headers.model, "")
            self._judge.asked(opening.t, *what, zeroed=bool(first and first.zeroed))
        self.moment = (opening.t, time.monotonic())
        return True

    async def _open(self) -> None:
        headers, first = self.stage.headers[self._link.protocol](self.opening.headers), self.opening.first
        bodiless = self._link.protocol == "http" and not has_body(headers)
        if first and not self._streamed:
            self._unfinished_request = True
            for name, value in self._render(first).items():
                headers = headers.replace(name, value)
        self._channel = await self._link.channel()
        self._half_closed = bodiless
        self._call = self._channel.open(headers, self, bodiless=bodiless)
        self._opened = True

    async def _perform(self, action: Action) -> bool:
        if isinstance(action, actions.Expect):
            self._judge.answered(RECORDED, action.answer)
            ahead = action.mark[0] - self._behind - self._progress.mark[0]
            if ahead > _AHEAD_RESPONSES or self._judge.held > _AHEAD_BYTES:
                await self._reach(action.mark, action.t, thirsty=True)
        elif isinstance(action, actions.Doubt):
            self._judge.doubt = self._judge.doubt or action.reason
        elif isinstance(action, actions.Finish):
            if self.stage.plan.wire and not action.outcome.whole:
                await self._await(action)
            self._finish = action
        elif isinstance(action, Step):
            await self._await(action)
            if isinstance(action, Send) and self._needs_new_stream():
                await self._reopen(action.t)
            if not self.stage.ending:
                await self._act(action)
                self.moment = (action.t, time.monotonic())
        return self._finish is None

    async def _reopen(self, t: float) -> None:
        await self._wait(lambda: False, self.stage.due(t))
        if not self.stage.ending:
            self._judge.doubt, self._behind = BY_FAULT, math.inf
            await self._open()

    async def _act(self, step: Step) -> None:
        if isinstance(step, Send):
            await self._send(step)
        elif isinstance(step, actions.Park):
            self.parked = True
            self._link.signal.notify()
            await self._wait(lambda: self._link.closed)
        elif self._ended:
            return
        elif isinstance(step, actions.Reset):
            self._channel.reset(self._call.stream, step.code)
        elif isinstance(step, actions.Credit) and isinstance(self._channel, Http2Channel):
            self._channel.grant(self._call.stream, step.increment)
        elif isinstance(step, actions.HalfClose):
            self._half_close()

    async def _end(self) -> None:
        if not self._opened:
            return
        held = self._judge.held
        self.stage.hold(1, held)
        try:
            await self._drain()
        finally:
            self.stage.hold(-1, -held)
        live = Outcome.of(self._call, self._error)
        trouble = self._channel.trouble or (live.error if is_from_proxy(live.error) else None)
        if trouble or not self._cut_by_fault():
            self.stage.note_contact(self._link.protocol, trouble)
        if self._gave_up:
            live = Outcome(f"unanswered after {format_time(self.stage.plan.timeout)}")
        self.stage.result.statuses["UNANSWERED" if self._gave_up else live.status] += self.opening.counted
        if self._finish:
            self.moment = (self._finish.t, time.monotonic())
            self._link.moment = max(self._link.moment, self.moment)
            self._judge.finish(self._finish.outcome, live, cut_by_fault=self._cut_by_fault())
            if self._judge.doubt or self._altered() or not (live.whole and self._finish.outcome.whole):
                for sequence in self._sequences:
                    self._copy.broken_sequences[sequence] = None
                    self._copy.broken_sequences.retire(sequence)

    def _clean_up(self) -> None:
        self._judge.abandon(_STOPPED)
        del self._link.calls[self.opening.lane]
        self._link.signal.notify()

    # Waiting.

    @property
    def _ended(self) -> bool:
        return self._call.ended is not None

    async def _await(self, step: Step) -> None:
        """Until its time has come."""
        since = None
        if self.stage.anchored or isinstance(step, actions.Reset):
            await self._reach(step.mark, step.mark_t, thirsty=True)
            since = self.moment
            if step.mark_t > since[0]:
                overtaken = self._progress.mark[0] > step.mark[0]
                since = (step.mark_t, -math.inf if overtaken else self._progress.t)
        await self._wait(lambda: self._ended, self.stage.due(step.t, since))

    async def _follow(self, anchor: Anchor | None) -> None:
        if anchor and (previous := self._copy.calls.get(anchor.call)):
            await previous.reached(anchor)

    async def _reach(self, mark: Mark, t: float, *, thirsty: bool = False) -> None:
        """With `thirsty`, the server gets the credit that it needs to get there."""
        progress = self._progress
        if progress.mark >= mark or self._ended:
            self._behind = self._behind if self._behind == math.inf else 0
            return
        patience = min(self.stage.plan.timeout, ANCHOR_SECONDS + 2 * max(0, t - self.moment[0]))
        target = (mark[0] - self._behind, mark[1])
        if thirsty:
            self._thirst = mark
            self.look()
        while progress.mark < target and not self._ended and not self.stage.ending:
            before = progress.mark
            arrived = lambda: progress.mark >= target or self._ended  # noqa: E731
            if not await self._wait(arrived, time.monotonic() + patience) and progress.mark == before:
                self.stage.result.late_anchors += not self.stage.ending
                self._behind = mark[0] - progress.mark[0] + bool(mark[1])
                break

    async def _drain(self) -> None:
        """The timeout starts again with each sign of life, until the answer is longer than the recorded one."""
        finish, progress = self._finish, self._progress
        self._thirst = OVER
        self.look()
        if self._request and self._request[0].complete and self._unfinished_request:
            await self._write(self._request[1], last=not self._streamed)
        elif self._unfinished_request and not self._ended:
            self._channel.reset(self._call.stream, frames.CANCEL)
        self._half_close()
        patience = self.stage.plan.timeout
        patience += max(0, finish.t - self.moment[0]) if finish and finish.outcome.whole else 0
        deadline = time.monotonic() + patience
        while not await self.stage.clock.wait(self.signal, lambda: self._ended, deadline):
            if finish and progress.mark[0] <= finish.mark[0] and progress.t + patience > deadline:
                deadline = progress.t + patience
            else:
                self._give_up()

    def _give_up(self) -> None:
        self._gave_up = True
        self._channel.reset(self._call.stream, frames.CANCEL)

    # Sending.

    def _render(self, payload: Payload) -> dict[str, str]:
        data, changes = payload.render(self._copy.sequence_id(payload.sequence))
        self._request = payload, memoryview(data)
        return changes

    async def _send(self, step: Send) -> None:
        payload = step.payload
        if not step.start:
            await self._follow(step.follows)
            if self._request is None:
                self._render(payload)
            if payload.sequence is not None:
                (self._sequences.discard if payload.sequence_end else self._sequences.add)(payload.sequence)
                if payload.sequence in self._copy.broken_sequences:
                    self._judge.doubt = self._judge.doubt or _BROKEN_SEQUENCE
            if self._streamed:
                self._judge.asked(step.t, payload.model, payload.id, zeroed=payload.zeroed)
        assert self._request
        rest = self._request[1]
        size = len(rest) if step.stop is None else step.stop - step.start
        self._request = None if step.stop is None else (payload, rest[size:])
        self._unfinished_request = step.stop is not None or not payload.complete
        await self._write(rest[:size], last=step.last)

    async def _write(self, data: memoryview, *, last: bool) -> None:
        channel, stream = self._channel, self._call.stream
        while not self._ended:
            size = channel.room(stream)
            if size or not data:
                channel.send(stream, data[:size], last=last and size >= len(data))
                data = data[size:]
                if not data:
                    self._half_closed |= last
                    return
                continue
            deadline = time.monotonic() + self.stage.plan.timeout
            if not await self.stage.clock.wait(
                self.signal, lambda: self._ended or channel.room(stream), deadline
            ):
                self._give_up()

    def _half_close(self) -> None:
        if not (self._half_closed or self._ended):
            self._half_closed = True
            self._channel.send(self._call.stream, b"", last=True)

    # The replay's own faults.

    def _needs_new_stream(self) -> bool:
        """As a client would, it carries on with its other requests after a fault has ended their stream."""
        plan = self.stage.plan
        return self._streamed and self._ended and not plan.wire and (not plan.compare or self._cut_by_fault())

    def _altered(self) -> bool:
        return self.stage.witness.altered(self._channel.address, self._call.stream)

    def _cut_by_fault(self) -> bool:
        if not self._ended or (Outcome.of(self._call, None).whole and not self._altered()):
            return False
        witness = self.stage.witness
        return self._channel.refused or witness.touched(self._channel.address, self._call.stream)

"""Plays one recorded call, and hands its live answer to a judge.

It cancels a call only where the recording did, or after the timeout. Any other call that the recording leaves
open is half-closed and read to its end. Every wait for the server is bounded, and ends with the live call.
"""

import math
import time
from dataclasses import dataclass, field
from functools import partial

from triton_chaos.record.pieces import Fading
from triton_chaos.replay import actions
from triton_chaos.replay.actions import OVER, Action, Anchor, Finish, Mark, Open, Send, Step
from triton_chaos.replay.judge import BY_FAULT, LIVE, RECORDED, Judge
from triton_chaos.replay.link_lane import LinkLane
from triton_chaos.replay.live_call import LiveCall
from triton_chaos.replay.payload import Payload
from triton_chaos.replay.stage import Lane, Moment, Stage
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
    _live: LiveCall

    def __init__(self, stage: Stage, opening: Open, copy: Copy) -> None:
        super().__init__(stage, opening.t)
        self.opening, self._copy = opening, copy
        self.parked = self._opened = False
        self._link = copy.links[opening.link]
        self._link.calls[opening.lane] = self
        self._link_actions = self._link.pushed
        self._previous = copy.calls.get(opening.after.call) if opening.after else None
        self._streamed = opening.headers.endpoint == "stream"
        self._judge = Judge(opening, stage.plan, stage.result, lambda: self._live.altered)
        self._behind = 0.0
        """Responses that were awaited in vain, and that later anchors do not wait for again."""
        self._unsent: memoryview | None = None
        """The rest of the request that is under way."""
        self._broken_off = False
        """That request was never whole in the recording."""
        self._sequences: set[int] = set()
        self._finish: Finish | None = None

    async def reached(self, anchor: Anchor) -> Moment:
        """Waits on behalf of another lane."""
        await self._wait(lambda: self.done or (anchor.mark < OVER and self.performed >= anchor.performed))
        if self._opened and not self.done:
            await self._reach(anchor.mark, anchor.t)
        return anchor.t, max(self.moment[1], self._live.progress.t if self._opened else 0)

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
        if first and not self._streamed:
            for name, value in self._render(first).items():
                headers = headers.replace(name, value)
        channel = await self._link.channel()
        self._live = LiveCall(self.stage, channel, headers, self.signal, partial(self._judge.answered, LIVE))
        self._opened = True

    async def _perform(self, action: Action) -> bool:
        if isinstance(action, actions.Expect):
            self._judge.answered(RECORDED, action.answer)
            ahead = action.mark[0] - self._behind - self._live.progress.mark[0]
            if ahead > _AHEAD_RESPONSES or self._judge.held > _AHEAD_BYTES:
                self._live.allow(action.mark)
                await self._reach(action.mark, action.t)
        elif isinstance(action, actions.Doubt):
            self._judge.doubt = self._judge.doubt or action.reason
        elif isinstance(action, Finish):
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

    async def _act(self, step: Step) -> None:
        match step:
            case Send():
                await self._send(step)
            case actions.HalfClose():
                self._live.half_close()
            case actions.Reset():
                self._live.reset(step.code)
            case actions.Credit():
                self._live.grant(step.increment)
            case actions.Park():
                self.parked = True
                self._link.signal.notify()
                await self._wait(lambda: self._link.closed)

    async def _end(self) -> None:
        if not self._opened:
            return
        stage, live, held = self.stage, self._live, self._judge.held
        stage.hold(1, held)
        await self._drain()
        stage.hold(-1, -held)
        if live.trouble or not live.cut_by_fault:
            stage.note_contact(self._link.protocol, live.trouble)
        if self.opening.counted:
            stage.result.statuses[live.outcome.status] += 1
        if finish := self._finish:
            self.moment = (finish.t, time.monotonic())
            self._link.moment = max(self._link.moment, self.moment)
            self._judge.finish(finish.outcome, live.outcome, cut_by_fault=live.cut_by_fault)
            if self._judge.doubt or live.altered or not (live.outcome.whole and finish.outcome.whole):
                for sequence in self._sequences:
                    self._copy.broken_sequences[sequence] = None
                    self._copy.broken_sequences.retire(sequence)

    def _clean_up(self) -> None:
        self._judge.abandon(_STOPPED)
        del self._link.calls[self.opening.lane]
        self._link.signal.notify()

    # Waiting.

    async def _await(self, step: Step) -> None:
        """Until its time has come."""
        live, since = self._live, None
        if self.stage.anchored or isinstance(step, actions.Reset):
            live.allow(step.mark)
            await self._reach(step.mark, step.mark_t)
            since = self.moment
            if step.mark_t > since[0]:
                overtaken = live.progress.mark[0] > step.mark[0]
                since = (step.mark_t, -math.inf if overtaken else live.progress.t)
        await self._wait(lambda: live.ended, self.stage.due(step.t, since))

    async def _follow(self, anchor: Anchor | None) -> None:
        if anchor and (previous := self._copy.calls.get(anchor.call)):
            await previous.reached(anchor)

    async def _reach(self, mark: Mark, t: float) -> None:
        """The patience starts again with each sign of life."""
        live, progress = self._live, self._live.progress
        if progress.mark >= mark and self._behind < math.inf:
            self._behind = 0
        patience = min(self.stage.plan.timeout, ANCHOR_SECONDS + 2 * max(0, t - self.moment[0]))
        target = (mark[0] - self._behind, mark[1])

        def arrived() -> bool:
            return progress.mark >= target or live.ended or self.stage.ending

        while not arrived():
            before = progress.mark
            await self._wait(arrived, time.monotonic() + patience)
            if progress.mark == before and not arrived():
                self.stage.result.late_anchors += 1
                self._behind = mark[0] - progress.mark[0] + bool(mark[1])
                return

    async def _drain(self) -> None:
        """The timeout starts again with each sign of life, until the answer is longer than the recorded one."""
        live, finish, progress = self._live, self._finish, self._live.progress
        live.allow(OVER)
        if self._broken_off and not live.half_closed:
            live.reset()
        elif self._unsent is not None:
            await live.write(self._unsent, last=not self._streamed)
        live.half_close()
        patience = self.stage.plan.timeout
        patience += max(0, finish.t - self.moment[0]) if finish and finish.outcome.whole else 0
        deadline = time.monotonic() + patience
        while not await self.stage.clock.wait(self.signal, lambda: live.ended, deadline):
            if finish and progress.mark[0] <= finish.mark[0] and progress.t + patience > deadline:
                deadline = progress.t + patience
            else:
                live.give_up()

    # Sending.

    def _render(self, payload: Payload) -> dict[str, str]:
        data, changes = payload.render(self._copy.sequence_id(payload.sequence))
        self._unsent, self._broken_off = memoryview(data), not payload.complete
        return changes

    async def _send(self, step: Send) -> None:
        if not step.start:
            await self._follow(step.follows)
            self._note_request(step.payload, step.t)
        if self._unsent is None:
            self._render(step.payload)
        assert self._unsent is not None
        size = len(self._unsent) if step.stop is None else step.stop - step.start
        data, self._unsent = self._unsent[:size], None if step.stop is None else self._unsent[size:]
        await self._live.write(data, last=step.last)

    def _note_request(self, payload: Payload, t: float) -> None:
        if payload.sequence is not None:
            (self._sequences.discard if payload.sequence_end else self._sequences.add)(payload.sequence)
            if payload.sequence in self._copy.broken_sequences:
                self._judge.doubt = self._judge.doubt or _BROKEN_SEQUENCE
        if self._streamed:
            self._judge.asked(t, payload.model, payload.id, zeroed=payload.zeroed)

    def _needs_new_stream(self) -> bool:
        """As a client would, it carries on with its other requests after a fault has ended their stream."""
        plan, live = self.stage.plan, self._live
        return self._streamed and live.ended and not plan.wire and (not plan.compare or live.cut_by_fault)

    async def _reopen(self, t: float) -> None:
        await self._wait(lambda: False, self.stage.due(t))
        if not self.stage.ending:
            self._judge.doubt, self._behind = BY_FAULT, math.inf
            await self._open()

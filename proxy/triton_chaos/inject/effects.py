"""What a fault has done that can be undone, and things in transit that it can hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from triton_chaos.wire.hooks import Holdable

if TYPE_CHECKING:
    from triton_chaos.inject.fault_run import FaultRun


class Effect:
    """A timer, a hold or a limit. It is undone at the latest when its unit ends."""

    def __init__(self, run: FaultRun, undo: Callable[[], object]) -> None:
        self._run = run
        self._undo = undo
        run.effects[self] = None
        if run.ended:
            self.undo()

    @property
    def active(self) -> bool:
        return self in self._run.effects

    def undo(self) -> None:
        if self in self._run.effects:
            del self._run.effects[self]
            self._undo()


class Held:
    """Something on its way to a peer. Decide about it within the hook that shows it."""

    def __init__(self, run: FaultRun, item: Holdable) -> None:
        self._run = run
        self._item = item

    def hold(self) -> Effect:
        """Keeps it until the effect is undone."""
        self._item.hold()
        self._item.cause = self._run.acted("hold")
        return Effect(self._run, self._release)

    def delay(self, seconds: float) -> None:
        if seconds > 0:
            self._run.later(seconds, self.hold().undo)

    def drop(self) -> None:
        self._item.dropped = True
        self._item.cause = self._run.acted("drop")

    def _release(self) -> None:
        self._run.impeded()
        self._item.release()

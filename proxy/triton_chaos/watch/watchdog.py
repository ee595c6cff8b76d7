"""Watches the server while the proxy runs, and reports what went wrong with it."""

from collections.abc import Callable
from typing import Any

from triton_chaos.findings import Finding
from triton_chaos.watch.options import Target, Watch
from triton_chaos.wire.runtime import Runtime


class Watchdog:
    """Runs on the proxy's event loop."""

    def __init__(
        self,
        runtime: Runtime,
        target: Target,
        options: Watch,
        report: Callable[[Finding], None],
        note: Callable[[str, dict[str, Any]], None],
    ) -> None:
        self._target = target
        self._report = report
        self._reported = False

    def start(self) -> None:
        """Begins to watch."""

    async def check(self) -> None:
        """Looks now, and returns once all that is wrong has been reported."""
        server = self._target.server
        if server and server.exit not in (None, "stopped") and not self._reported:
            self._reported = True
            self._report(
                Finding("crash", f"Triton ended with {server.exit}", evidence={"signal": server.exit})
            )

    async def stop(self) -> None:
        await self.check()

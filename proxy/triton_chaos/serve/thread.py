"""An event loop on a thread of its own, so that blocking clients and other loops can use the proxy."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _unless_from_grpc(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """grpcio has one queue for all loops. It raises, to no harm, if a call ends after its own loop was closed."""
    if "PollerCompletionQueue" not in context["message"]:
        loop.default_exception_handler(context)


class LoopThread:
    def __init__(self) -> None:
        self._loop = _new_loop()
        self._loop.set_exception_handler(_unless_from_grpc)
        self._thread = threading.Thread(target=self._loop.run_forever, name="triton-chaos-proxy", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def call(self, function: Callable[[], T]) -> T:
        async def work() -> T:
            return function()

        return self.run(work())

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

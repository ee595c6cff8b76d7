"""Measures a server's memory. Blocks, so it runs off the event loop."""

import contextlib

import psutil


def memory_of(pid: int) -> int | None:
    """The resident bytes of a process and its descendants, without files and shared memory. None if it is gone."""
    try:
        server = psutil.Process(pid)
        processes = [server, *server.children(recursive=True)]
    except psutil.Error:
        return None
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total or None

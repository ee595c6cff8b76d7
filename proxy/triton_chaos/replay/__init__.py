"""Sends a recording's traffic to a server again. docs/replay.md shows how.

The names below are public. Beneath them, traffic flows one way:

    script       turns one leg of a recording into `actions`, as `selection` and `payload` allow
    player       deals the actions to a lane for each call and each connection, a bounded way ahead
    *_lane       perform them as a `live_call` on a `channel`, each when its time and its anchor have come
    judge        compares the live `answers` with the recorded ones, and counts them into the `result`

Both modes run on the same frame-level channels. grpcio and aiohttp choose their own connections, answer pings
and manage windows, so they could play the default mode at best, and `--wire` not at all.
"""

from triton_chaos.replay.result import Difference, ReplayResult
from triton_chaos.replay.run import replay

__all__ = ["Difference", "ReplayResult", "replay"]

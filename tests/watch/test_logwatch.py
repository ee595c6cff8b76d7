import asyncio

import pytest

from triton_chaos.watch.logwatch import LogWatch

BUSY = [
    "Waiting for in-flight requests to complete.",
    "Timeout 30: Found 1 model versions that have in-flight inferences",
    "Model 'm' (version 1) has 1 in-flight inferences",
]
DRAINED = ["Timeout 29: Found 0 model versions that have in-flight inferences"]


@pytest.mark.parametrize(("lines", "models"), [(BUSY, ["m"]), (BUSY + DRAINED, [])])
def test_only_a_model_that_is_still_busy_holds_up_a_shutdown(tmp_path, lines, models):
    (path := tmp_path / "log").write_text(
        "".join(f'I1230 00:05:50.6 7 server.cc:1] "{it}"\n' for it in lines)
    )
    log = LogWatch(path, lambda *_: None, from_end=False)
    asyncio.run(log.read())
    log.close()
    assert list(log.holding_up) == models

"""What a failed test shows of its server and its traffic."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from triton_chaos.errors import ChaosError
from triton_chaos.findings import Finding
from triton_chaos.proxy import ChaosProxy
from triton_chaos.record.masking import mask_text
from triton_chaos.text import printable
from triton_chaos.watch.logfile import read_tail

_LOG_LINES = 25
_FRAMES = 20
_LONGEST_LINE = 300


def failure_report(
    proxy: ChaosProxy, findings: list[Finding], log_path: Path | None, folder: Path | None
) -> str:
    """`folder` is None for a test that sent nothing through the proxy."""
    lines: list[str] = []
    if folder is not None:
        lines += [f"Seed: {proxy.seed} (run again with --chaos-seed={proxy.seed})", f"Recording: {folder}"]
        lines += _part("Faults", list(_faults(proxy)))
    lines += _part("Findings", [f"{each.kind} at {each.t:.3f} s: {each.message}" for each in findings])
    if log_path is not None:
        # Triton's tables of options and models tell nothing here.
        tail = [line for line in read_tail(log_path).splitlines() if line and line[0] not in "+|"][
            -_LOG_LINES:
        ]
        lines += _part("End of the server's log", [mask_text(line[:_LONGEST_LINE]) for line in tail])
    if folder is not None:
        lines += _part("Last frames", _last_frames(proxy))
    return "\n".join(map(printable, lines))


def _part(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else [f"{title}: none"]


def _faults(proxy: ChaosProxy) -> Iterator[str]:
    for fault in proxy.summary()["faults"]:
        counts = f"matched {fault['matched']}, fired on {fault['fired']}"
        yield f"{fault['spec']}: " + "; ".join([counts, *fault["notes"]])


def _last_frames(proxy: ChaosProxy) -> list[str]:
    from triton_chaos.record import format_frame

    try:
        return [format_frame(frame)[:_LONGEST_LINE] for frame in deque(proxy.recording.frames(), _FRAMES)]
    except ChaosError as error:
        return [str(error)]

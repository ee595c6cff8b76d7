"""The public face of the reader."""

from collections.abc import Iterator
from datetime import datetime, timezone
from os import PathLike
from pathlib import Path
from typing import Any

from triton_chaos.core.findings import Finding
from triton_chaos.core.masking import mask_data
from triton_chaos.record.events import Note, finding_of
from triton_chaos.record.excerpt import Excerpt
from triton_chaos.record.filters import Filter
from triton_chaos.record.frames import Frame, frames
from triton_chaos.record.problems import Problem
from triton_chaos.record.requests import Request, requests
from triton_chaos.record.scan import Scan
from triton_chaos.record.summary import summarize
from triton_chaos.record.traffic import pieces


class Recording:
    """A recording's folder, or one of its segment files.

    Each method makes one pass over what has been written by then, and holds little of it in memory. Times are
    seconds since `started`. Credentials are masked unless `show_secrets`. Raises InputError if `path` is not
    a recording, or is of a newer format. Damage raises nothing: see `problems`.
    """

    def __init__(self, path: str | PathLike[str], *, show_secrets: bool = False) -> None:
        self.path = Path(path)
        self._show_secrets = show_secrets
        header = Scan(path).header
        self.meta: dict[str, Any] = self._shown(header.meta)
        """The proxy's version, upstreams, seed and the like."""
        try:
            self.started = datetime.fromtimestamp(header.started, timezone.utc)
        except (ValueError, OverflowError, OSError):
            self.started = datetime.fromtimestamp(0, timezone.utc)

    def frames(self, filter: Filter | None = None) -> Iterator[Frame]:
        """The frames received and sent on both legs, in order."""
        excerpt = Excerpt(self.path, filter, whole_calls=False)
        return frames(excerpt, excerpt.wanted, show_secrets=self._show_secrets)

    def requests(self, filter: Filter | None = None) -> Iterator[Request]:
        """The inference requests as their clients saw them, in the order of their start.

        One that is overtaken by more than 10,000 others comes when it ends.
        """
        excerpt = Excerpt(self.path, filter)
        return requests(excerpt, excerpt.wanted.for_calls(), show_secrets=self._show_secrets)

    def notes(self, kind: str | None = None) -> Iterator[Note]:
        """What was noted beside the traffic, such as `fault_added`, `server_log` and `server_exit`."""
        return (note._replace(data=self._shown(note.data)) for note in _notes(self.path, kind))

    def findings(self) -> list[Finding]:
        """What the watchdog found."""
        return [finding_of(note) for note in self.notes("finding")]

    def problems(self) -> list[Problem]:
        """What is missing or unreadable. Empty for a recording that is whole and was closed in good order."""
        scan = Scan(self.path)
        for _ in pieces(scan, detail="calls"):
            pass
        return scan.problems.all()

    def summary(self, filter: Filter | None = None) -> dict[str, Any]:
        """What `inspect --json` prints."""
        excerpt = Excerpt(self.path, filter)
        return summarize(excerpt, excerpt.wanted.for_calls(), show_secrets=self._show_secrets)

    def _shown(self, data: dict[str, Any]) -> dict[str, Any]:
        return data if self._show_secrets else dict(mask_data(data))


def _notes(path: Path, kind: str | None) -> Iterator[Note]:
    return (each for each in Scan(path, chunks=False) if isinstance(each, Note) and kind in (None, each.kind))

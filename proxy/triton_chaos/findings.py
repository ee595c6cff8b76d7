"""What went wrong with the server under test."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong, with evidence that can be written as JSON."""

    kind: str
    message: str
    model: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    t: float = 0.0
    """Seconds since the proxy started."""

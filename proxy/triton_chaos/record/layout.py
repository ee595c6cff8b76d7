"""The bytes of a segment file, as docs/recording-format.md describes them."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from triton_chaos.wire.tap import Bytes

VERSION: Final = 1
MAGIC: Final = b"\x89TCHAOS\r\n\x1a\n\x00"
FILE_START: Final = struct.Struct("<12sI")
SYNC: Final = b"\xf7TCBLK\x00\x9d"
_FIELDS = struct.Struct("<8sQQQQQQ")
BLOCK_START_SIZE: Final = _FIELDS.size + 8
_SEGMENT_NAME = re.compile(r"segment-([0-9]+)\.tcr")


class BlockStart(NamedTuple):
    recording: int
    """Drawn once per recording, so that a block inside a recorded tensor is never taken for a real one."""
    serial: int
    batch_size: int
    payload_size: int
    batch_sum: int
    payload_sum: int


def block_start(recording: int, serial: int, batch: bytes, payload: Sequence[Bytes]) -> bytes:
    digest = xxh3_64()
    for piece in payload:
        digest.update(piece)
    sizes = len(batch), sum(map(len, payload))
    fields = _FIELDS.pack(SYNC, recording, serial, *sizes, xxh3_64_intdigest(batch), digest.intdigest())
    return fields + xxh3_64_intdigest(fields).to_bytes(8, "little")


def parse_block_start(data: bytes) -> BlockStart | None:
    """None unless `data` is the whole and intact start of a block."""
    fields, check = data[: _FIELDS.size], data[_FIELDS.size :]
    if not fields.startswith(SYNC) or check != xxh3_64_intdigest(fields).to_bytes(8, "little"):
        return None
    return BlockStart(*_FIELDS.unpack(fields)[1:])


def segment_path(folder: Path, number: int) -> Path:
    return folder / f"segment-{number:06}.tcr"


def segments_in(folder: Path) -> list[Path]:
    """Oldest first."""
    numbered = ((_SEGMENT_NAME.fullmatch(path.name), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(match[1]), path) for match, path in numbered if match)]

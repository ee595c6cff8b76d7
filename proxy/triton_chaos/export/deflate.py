"""Compresses an edited message again, to exactly the length that it had."""

import itertools
import zlib

from triton_chaos.wire.limits import MIB

MOST_INFLATED = 256 * MIB
_GZIP_MAGIC = b"\x1f\x8b"
_EMPTY_5 = b"\x00\x00\x00\xff\xff"
_EMPTY_6 = b"\x02" + _EMPTY_5
"""Blocks that hold nothing (RFC 1951): a stored one, and a stored one after one with fixed codes."""
_STRATEGIES = (zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_RLE, zlib.Z_HUFFMAN_ONLY)
_FLUSHES = (zlib.Z_NO_FLUSH, zlib.Z_BLOCK, zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH)


def inflate(data: bytes) -> tuple[bytes, bool] | None:
    """What gzip or zlib data holds, and whether that is all of it. None if it is neither."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        plain = inflater.decompress(data, MOST_INFLATED)
    except zlib.error:
        return None
    return plain, inflater.eof and not inflater.unused_data


def deflate_to(size: int, plain: bytes, like: bytes) -> bytes | None:
    """`size` bytes in the format of `like`, or None if no way of compressing `plain` can be padded to that."""
    head = 10 if like.startswith(_GZIP_MAGIC) else 2
    for flush, strategy, level in itertools.product(_FLUSHES, _STRATEGIES, (6, 9)):
        deflater = _deflater(like, level, strategy)
        packed = deflater.compress(plain) + deflater.flush(flush) + deflater.flush()
        sixes = (size - len(packed)) % 5
        fives = (size - len(packed) - 6 * sixes) // 5
        if fives >= 0:
            return packed[:head] + _EMPTY_6 * sixes + _EMPTY_5 * fives + packed[head:]
        if len(plain) > MIB and level == 9:
            break
    return None


def deflate_start(plain: bytes, like: bytes) -> bytes:
    """The start of a stream that begins with `plain`."""
    deflater = _deflater(like, 6, zlib.Z_DEFAULT_STRATEGY)
    return deflater.compress(plain) + deflater.flush(zlib.Z_SYNC_FLUSH)


def _deflater(like: bytes, level: int, strategy: int) -> "zlib._Compress":
    window = zlib.MAX_WBITS | (16 if like.startswith(_GZIP_MAGIC) else 0)
    return zlib.compressobj(level, zlib.DEFLATED, window, strategy=strategy)

"""Header blocks: decoded through a cache, and encoded so that they depend on no other block."""

from functools import lru_cache

import hpack

from triton_chaos.wire import limits
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.http2.frames import COMPRESSION_ERROR, ENHANCE_YOUR_CALM
from triton_chaos.wire.peers import ProtocolError
from triton_chaos.wire.tap import Fields

_CACHED_BLOCKS = 16
_CACHED_BLOCK_BYTES = 2048


class BlockDecoder:
    """Follows one sender's HPACK state.

    A block that leaves the table as it was means the same until the table changes, so it is decoded once.
    """

    def __init__(self, table: Fields = (), table_size: int = 4096) -> None:
        self._decoder = hpack.Decoder(max_header_list_size=limits.HEADER_BYTES)
        self._decoder.max_allowed_table_size = limits.HEADER_TABLE_BYTES
        self._table = self._decoder.header_table
        self._table.maxsize = table_size
        for name, value in reversed(table):
            self._table.add(name, value)
        self.cache: dict[bytes, Headers] = {}

    @property
    def table(self) -> Fields:
        return [(bytes(name), bytes(value)) for name, value in self._table.dynamic_entries]

    @property
    def table_size(self) -> int:
        return self._table.maxsize

    def decode(self, block: bytes) -> Headers:
        if headers := self.cache.get(block):
            return headers
        entries = self._table.dynamic_entries
        newest, shape = entries[0] if entries else None, (len(entries), self._table.maxsize)
        try:
            headers = Headers(self._decoder.decode(block, raw=True))
        except hpack.OversizedHeaderListError:
            raise ProtocolError(
                f"headers of more than {limits.HEADER_BYTES} bytes", ENHANCE_YOUR_CALM
            ) from None
        except (hpack.HPACKError, ValueError) as error:
            raise ProtocolError(f"a header block that does not decode: {error}", COMPRESSION_ERROR) from None
        unchanged = shape == (len(entries), self._table.maxsize) and (not entries or entries[0] is newest)
        if not unchanged or len(self.cache) >= _CACHED_BLOCKS:
            self.cache.clear()
        if unchanged and len(block) <= _CACHED_BLOCK_BYTES:
            self.cache[block] = headers
        return headers


@lru_cache(maxsize=32)
def encode_block(headers: Headers) -> bytes:
    """A block that opens by setting the table's size to 0, so it can be held, reordered or dropped freely."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode(headers.fields, huffman=False)

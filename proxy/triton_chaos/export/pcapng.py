"""Packets in a pcapng file, and TCP connections made of them."""

import struct
from ipaddress import IPv4Address
from typing import BinaryIO, NamedTuple

_SECTION, _INTERFACE, _NAMES, _PACKET = 0x0A0D0D0A, 1, 4, 6
_RAW_IP = 101
_COMMENT, _APPLICATION = 1, 4
_TCP, _UDP = 6, 17
_FIN, _SYN, _RST, _PUSH, _ACK = 1, 2, 4, 8, 16
_SEGMENT = 65_000
_SYN_OPTIONS = struct.pack(">BBHBBBB", 2, 4, _SEGMENT, 1, 3, 3, 14)
"""The largest segment and window, so that no made-up figure looks like a limit."""
_LONGEST_TEXT = 8192
_SYSLOG_PORT = 514


class Host(NamedTuple):
    name: str
    address: IPv4Address


class Writer:
    def __init__(self, file: BinaryIO, started: float, hosts: list[Host], application: str) -> None:
        self._file = file
        self._started = started
        self._block(
            _SECTION, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1) + _options(_APPLICATION, application)
        )
        self._block(_INTERFACE, struct.pack("<HHI", _RAW_IP, 0, 0))
        names = (_option(1, host.address.packed + host.name.encode() + b"\0") for host in hosts)
        self._block(_NAMES, b"".join(names) + bytes(4))

    def packet(self, t: float, hosts: tuple[Host, Host], protocol: int, data: bytes, comment: str) -> None:
        ends = hosts[0].address.packed + hosts[1].address.packed
        start = struct.pack(">BBHHHBB", 0x45, 0, 20 + len(data), 0, 0x4000, 64, protocol)
        packet = start + _checksum(start + ends) + ends + data
        high, low = divmod(round((self._started + t) * 1e6) % 2**64, 2**32)
        fields = struct.pack("<IIIII", 0, high, low, len(packet), len(packet))
        self._block(_PACKET, fields + _padded(packet) + (_options(_COMMENT, comment) if comment else b""))

    def syslog(self, t: float, host: Host, text: str, *, commented: bool) -> None:
        """A message that a host sends to itself, which Wireshark shows in its list of packets."""
        message = b"<14>" + text[:_LONGEST_TEXT].encode("ascii", "backslashreplace")[:_SEGMENT]
        header = struct.pack(">HHHH", _SYSLOG_PORT, _SYSLOG_PORT, 8 + len(message), 0)
        self.packet(t, (host, host), _UDP, header + message, text if commented else "")

    def _block(self, kind: int, body: bytes) -> None:
        size = struct.pack("<I", len(body) + 12)
        self._file.write(b"".join((struct.pack("<I", kind), size, body, size)))


class Tcp:
    """One connection. Side 0 opens it, and side 1 listens."""

    def __init__(self, writer: Writer, hosts: tuple[Host, Host], ports: tuple[int, int], first: int) -> None:
        """`first` is both sides' initial sequence number."""
        self._writer, self._hosts, self._ports = writer, hosts, ports
        self._next = [first, first]
        self._unacknowledged = [0, 0]
        self._shut = [False, False]

    def open(self, t: float, comment: str) -> None:
        self._segment(t, 0, _SYN, b"", comment)
        self._segment(t, 1, _SYN | _ACK)
        self._segment(t, 0, _ACK)

    def send(self, t: float, side: int, data: bytes, zeros: int, comment: str) -> None:
        size = len(data) + zeros
        for pos in range(0, size, _SEGMENT):
            part = data[pos : pos + _SEGMENT].ljust(min(_SEGMENT, size - pos), b"\0")
            self._segment(t, side, _PUSH | _ACK, part, comment if pos + _SEGMENT >= size else "")
            if self._unacknowledged[side] > 256 * _SEGMENT:
                self._segment(t, 1 - side, _ACK)

    def shut(self, t: float, side: int, comment: str, *, reset: bool) -> None:
        if reset or not self._shut[side]:
            self._segment(t, side, (_RST if reset else _FIN) | _ACK, b"", comment)
        self._shut[side] = True

    def _segment(self, t: float, side: int, flags: int, data: bytes = b"", comment: str = "") -> None:
        other, options = 1 - side, _SYN_OPTIONS if flags & _SYN else b""
        numbers = self._next[side] % 2**32, self._next[other] % 2**32 if flags & _ACK else 0
        words = (20 + len(options)) // 4
        header = struct.pack(
            ">HHIIBBHHH", self._ports[side], self._ports[other], *numbers, words << 4, flags, 0xFFFF, 0, 0
        )
        self._writer.packet(
            t, (self._hosts[side], self._hosts[other]), _TCP, header + options + data, comment
        )
        self._next[side] += len(data) + bool(flags & (_SYN | _FIN))
        self._unacknowledged[side] += len(data)
        self._unacknowledged[other] = 0


def _checksum(data: bytes) -> bytes:
    return (-int.from_bytes(data, "big") % 0xFFFF).to_bytes(2, "big")


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _option(code: int, value: bytes) -> bytes:
    return struct.pack("<HH", code, len(value)) + _padded(value)


def _options(code: int, text: str) -> bytes:
    return _option(code, text[:_LONGEST_TEXT].encode(errors="replace")) + bytes(4)

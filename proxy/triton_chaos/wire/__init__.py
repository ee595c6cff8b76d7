"""The relay without I/O: bytes and the time go in; bytes, records and the next timer come out."""

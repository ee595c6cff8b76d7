"""Writes a recording for others: as pcapng (`capture`), or as a copy that is safe to share (`share`).

Both are fed by `rewrite`, which walks each byte stream (`http2`, `http1`), gathers its messages (`bodies`),
and has them edited (`edit`) without a change in length.
"""

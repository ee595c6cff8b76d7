"""The frame-level HTTP/2 relay."""

"""Writes and reads recordings."""

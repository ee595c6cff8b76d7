"""Tells what went wrong with a server, from its traffic, its log and probes."""

"""The asyncio shell around the relay: sockets, timers, TLS and the admin API."""

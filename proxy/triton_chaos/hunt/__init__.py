"""Searches for the faults that bring a server down, and shrinks what it finds."""

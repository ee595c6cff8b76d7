"""Faults: how they are declared, named, selected and applied. It knows no fault by name."""

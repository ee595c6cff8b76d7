"""The built-in faults, one a module, written against the public fault API alone."""

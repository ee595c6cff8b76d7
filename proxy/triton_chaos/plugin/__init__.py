"""The parts of the pytest plugin. Only options.py is imported by a suite that uses none of its fixtures."""

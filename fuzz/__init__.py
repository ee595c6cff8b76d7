"""Fuzz targets for the parsers of this project. docs/robustness.md says how to run them."""

"""Known failures of Triton as data, and the trials that reproduce them."""

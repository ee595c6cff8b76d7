"""A real Triton to test against: its installation, its launch, bundled models and workloads."""

"""The short form of each trial. Its bounds on memory and CPU are left to `python -m benchmarks.soak`."""

import sys

import pytest

from benchmarks.soak import mix
from benchmarks.soak.trials import TRIALS, run
from triton_chaos.inject.catalogue import all_faults
from triton_chaos.inject.spec import FaultSpec

ONLY_MEASURED = ("large", "scaling")
"""Without their bounds, these would only repeat other tests."""


@pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc")
@pytest.mark.parametrize("name", [name for name in TRIALS if name not in ONLY_MEASURED])
@pytest.mark.real_triton
def test_the_proxy_comes_through_the_trial(name):
    broken = run(name, short=True).broken
    assert not broken, "\n".join(broken)


def test_the_mix_has_every_built_in_fault():
    built_in = {
        name
        for name, fault in all_faults().items()
        if fault.__module__.startswith("triton_chaos_faults.") and fault.unit != "server"
    }
    assert {FaultSpec.parse(spec).name for spec in mix.SPECS} == built_in

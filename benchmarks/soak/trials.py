"""The trials by name."""

import uvloop

from benchmarks.soak import bounds, capacity, failures, memory
from benchmarks.soak.report import Report

TRIALS = {
    trial.__name__: trial
    for trial in (
        capacity.crowd,
        capacity.million,
        capacity.scaling,
        memory.large,
        memory.stall,
        failures.restart,
        failures.slow_disk,
        failures.full_disk,
        failures.descriptors,
        failures.sigterm,
        failures.sigkill,
        bounds.refusals,
        bounds.blind_spots,
        bounds.timeouts,
    )
}


def run(name, *, short):
    report = Report(short=short)
    uvloop.run(TRIALS[name](report))
    return report

"""The faults that the long run draws from. Each built-in fault is in one of the lists."""

import random

from benchmarks.soak.clients import OTHER_HOST
from benchmarks.soak.load import VICTIM

HARMLESS = [
    "bandwidth:rate=20MiB/s,to=both",
    "bdp_storm:connections=1,hold=5ms,window=1MiB,first=1",
    "burst:count=8,wait=5ms,p=0.1",
    "burst:of=responses,count=8,wait=5ms,p=0.1",
    "deadline:time=1h,p=0.1",
    "delay:time=0..5ms,p=0.1",
    "delay:time=0..5ms,at=first,p=0.1",
    "delay:time=0..2ms,at=between,p=0.1",
    "flow_pressure:window=200..4000,p=0.1",
    "flow_pressure:window=0,high=8KiB,period=4ms,p=0.05",
    "flow_pressure:scope=connection,window=2000..20000,p=0.5",
    "latency:time=2ms,jitter=2ms,to=both,p=0.5",
    "max_streams:count=50",
    "ping_ack_delay:time=3ms,to=both",
    "ping_storm:rate=100,to=both",
    "settings_churn:rate=50,to=both,p=0.5",
    "slice:size=900,variation=899,gap=10us,to=both,p=0.3",
    "slow_reader:rate=2MiB/s,p=0.05",
    "slow_writer:rate=2MiB/s,piece=500..5000,p=0.05",
]
"""They may hit any call, which must still be answered correctly."""
AGAINST_CALLS = [
    "abort:after=0",
    "abort:after=1..2",
    "abort:in_stream=true",
    "abort:in_stream=true,after=1",
    "cancel:after=0..3",
    "cancel:delay=0..2ms",
    "cancel:at=request",
    "cancel:at=middle",
    "cancel:at=final",
    "delay:time=forever,at=final,p=0.2",
    "drop_response:which=next",
    "drop_response:which=final",
    "half_close:after=0..2",
    "half_close:after=0,middle=true",
    "slow_reader:stall=forever,p=0.2",
    "slow_writer:rate=0,p=0.2",
]
AGAINST_CONNECTIONS = [
    "blackhole:delay=0..20ms,timeout=20..50ms",
    "disconnect:delay=0..20ms",
    "disconnect:delay=0..20ms,mode=rst",
    "goaway:delay=0..20ms",
    "goaway:delay=0..20ms,mode=abrupt",
    "goaway:delay=0..20ms,to=server",
    "refuse:p=0.8",
    "slow_close:time=10..50ms",
    "truncate:size=100B..4KiB",
    "truncate:size=100B..4KiB,to=server,reset=true",
]
SPECS = [
    *HARMLESS,
    *(f"{spec},model={VICTIM}" for spec in AGAINST_CALLS),
    *(f"{spec},client={OTHER_HOST}" for spec in AGAINST_CONNECTIONS),
]


def deck(seed):
    """All specs in a random order, over and over."""
    shuffler = random.Random(seed)
    while True:
        yield from shuffler.sample(SPECS, len(SPECS))

"""Seeded random traffic between two strict peers, with the bytes split anywhere."""

import random
from dataclasses import dataclass, field

from h2.settings import SettingCodes

from tests.support import messages
from tests.support.bench import Bench
from tests.support.peers import Pair
from triton_chaos.wire.peers import CLIENT, SERVER

HARMLESS = [
    "flow_pressure:window=50..2000",
    "flow_pressure:window=0,high=4KiB,period=4ms,model=victim",
    "flow_pressure:scope=connection,window=500..4000",
    "slow_reader:rate=100KiB/s,p=0.5",
    "slow_reader:stall=forever,model=victim",
    "slow_writer:rate=1MiB/s,piece=100..900,every=2",
    "delay:time=0..5ms,at=between",
    "delay:time=0..20ms,at=first,p=0.5",
    "delay:time=forever,at=final,model=victim",
    "delay:time=0..20ms,p=0.5",
    "burst:count=3,wait=10ms",
    "burst:of=responses,count=4,wait=5ms",
    "deadline:time=1h,model=victim",
    "deadline:time=1h,p=0.5",
    "ping_storm:rate=300,to=both",
    "ping_ack_delay:time=3ms,to=both",
    "settings_churn:rate=200,to=both",
    "max_streams:count=50",
    "latency:time=2ms,jitter=2ms,to=both",
    "bandwidth:rate=5MiB/s,to=both",
    "slice:size=900,variation=899,gap=10us,to=both",
    "bdp_storm:connections=0,hold=5ms",
]
HARMFUL = [
    f"{spec},model=victim"
    for spec in (
        "cancel:after=0..3",
        "cancel:delay=0..5ms",
        "cancel:at=middle",
        "cancel:at=request",
        "cancel:at=final",
        "abort:after=0",
        "abort:after=1..2",
        "abort:in_stream=true",
        "abort:in_stream=true,after=1",
        "half_close:after=0..2",
        "half_close:after=0,middle=true",
        "drop_response:which=next",
        "drop_response:which=final",
    )
]


@dataclass
class Plan:
    """One call: what the client sends, and what the server answers to each request."""

    name: str
    model: str
    streaming: bool
    requests: list = field(default_factory=list)
    answers: dict = field(default_factory=dict)
    stream: int = 0
    given_up: bool = False


class Traffic:
    def __init__(self, seed, specs=(), tap=None):
        self.random = random.Random(seed)
        self.specs = specs
        first = self.random.sample(specs, self.random.randint(0, 3)) if specs else ()
        self.bench = Bench(*first, seed=seed, tap=tap)
        self.bench.prompt = False
        windows = [
            {SettingCodes.INITIAL_WINDOW_SIZE: self.random.choice([65535, 200_000, 2**31 - 1])} for _ in "cs"
        ]
        self.pair = Pair(
            bench=self.bench, client_settings=windows[0], server_settings=windows[1], greet=False
        )
        self.plans = {}
        self._answered = {}
        self._pings = 0

    def run(self, steps=400):
        moves = [self._shuffle_bytes] * 24 + [self._open_call, self._pass_time, self._pass_time, self._meddle]
        for _ in range(steps):
            self.random.choice(moves)()
            self._serve()
        self.bench.injector.change(list(self.bench.injector.armed), [])
        while self._serve() or self._exchange():
            pass
        self.bench.runtime.tick()
        self.bench.assert_no_fault_failed()

    def _exchange(self):
        return any(
            [self.pair.push(CLIENT), self.pair.pull(SERVER), self.pair.push(SERVER), self.pair.pull(CLIENT)]
        )

    def _data(self):
        return self.random.randbytes(self.random.choice([0, 1, 30, 30, 700, 700, 20_000, 90_000]))

    def _open_call(self):
        choose = self.random
        plan = Plan(f"call-{len(self.plans)}", choose.choice(["safe", "victim"]), choose.random() < 0.5)
        for number in range(choose.randint(1, 3) if plan.streaming else 1):
            name = f"{plan.name}-{number}"
            plan.requests.append(messages.request(plan.model, name, self._data()))
            count = choose.randint(1, 4)
            plan.answers[name] = (
                [
                    messages.stream_response(plan.model, name, self._data(), left == 1)
                    for left in range(count, 0, -1)
                ]
                if plan.streaming
                else [messages.response(plan.model, name, self._data())]
            )
        headers = [("x-name", plan.name), ("x-filler", "~" * choose.choice([1, 1, 1, 300, 300, 20_000]))]
        plan.stream = self.pair.client.open(messages.STREAM if plan.streaming else messages.UNARY, *headers)
        self.pair.client.send(
            plan.stream, b"".join(plan.requests), end=True, padding=choose.choice([None, None, 9])
        )
        self.plans[plan.name] = plan

    def _shuffle_bytes(self):
        move = self.random.choice([self.pair.push, self.pair.pull])
        move(self.random.choice([CLIENT, SERVER]), self.random.choice([1, 7, 60, 1000, 20_000, None, None]))

    def _pass_time(self):
        self.bench.wait(self.random.choice([0.0001, 0.002, 0.01]))

    def _meddle(self):
        choose, injector, client = self.random, self.bench.injector, self.pair.client
        action = choose.choice(["add", "add", "remove", "ping", "ping", "give up", "table"])
        if action == "add" and self.specs:
            self.bench.add(choose.choice(self.specs))
        elif action == "remove" and injector.armed:
            injector.remove(choose.choice(list(injector.armed)))
        elif action == "ping" and self._pings < 6:
            self._pings += 1
            choose.choice(self.pair.peers).h2.ping(b"the peer")
        elif action == "give up" and self.plans:
            plan = choose.choice(list(self.plans.values()))
            if client.is_open(plan.stream):
                plan.given_up = True
                client.h2.reset_stream(plan.stream, 8)
        elif action == "table":
            choose.choice(self.pair.peers).h2.update_settings({SettingCodes.HEADER_TABLE_SIZE: 4096})

    def _serve(self):
        """The server answers each whole request, and ends a call once the client has. Returns whether it did."""
        server, busy = self.pair.server, False
        for stream, seen in list(server.streams.items()):
            done = self._answered.get(stream, 0)
            if done is None or not server.is_open(stream) or seen.headers is None:
                continue
            plan = self.plans.get(seen.headers.get("x-name"))
            for message in seen.messages[done:] if plan else ():
                server.answer(stream, b"".join(plan.answers[messages.parse_request(message).id]), end=False)
                self._answered[stream] = self._answered.get(stream, 0) + 1
                busy = True
            if seen.ended:
                server.answer(stream)
                self._answered[stream], busy = None, True
        return busy

    def assert_intact(self, plan):
        seen = self.pair.client.streams[plan.stream]
        assert (seen.status, seen.reset) == ("0", None), plan.name
        assert len(seen.data) == sum(len(b"".join(answers)) for answers in plan.answers.values())
        for answers in plan.answers.values():
            assert [message for message in seen.messages if message in answers] == answers
        [on_server] = [
            each
            for each in self.pair.server.streams.values()
            if (each.headers or {}).get("x-name") == plan.name
        ]
        assert sorted(on_server.messages) == sorted(plan.requests)

    def assert_nothing_is_left(self):
        connection = self.pair.link.connection
        assert connection.reason is None
        assert not connection.calls
        assert not connection.relay.streams()
        assert self.bench.runtime.budget.used == 0
        assert len(self.bench.runtime.timers) == 0

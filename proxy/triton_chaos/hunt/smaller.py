"""The smaller experiments to try in place of one that fails. Each function gives the boldest first."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from triton_chaos.clients.client import Client
from triton_chaos.clients.workload import Workload
from triton_chaos.experiment.experiment import Experiment
from triton_chaos.hunt.pauses import is_pause
from triton_chaos.hunt.space import changed, scaled
from triton_chaos.inject.params import Range
from triton_chaos.inject.spec import FaultSpec

Step = Callable[[Experiment], Iterator[Experiment]]
_PAUSED_SECONDS = 5.0
"""One client takes longer to meet a race. A pause is found in very short trials, which leave no room for that."""


def each_fault_alone(experiment: Experiment) -> Iterator[Experiment]:
    if len(experiment.faults) > 1:
        yield from (replace(experiment, faults=(fault,)) for fault in experiment.faults)


def each_fault_for_longer(experiment: Experiment) -> Iterator[Experiment]:
    """A second chance, since the faults matter most and the right one may have been unlucky."""
    return iter(()) if any(map(is_pause, experiment.faults)) else each_fault_alone(experiment.longer(2))


def one_fault_less(experiment: Experiment) -> Iterator[Experiment]:
    if len(experiment.faults) > 2:
        for fault in experiment.faults:
            yield replace(experiment, faults=tuple(each for each in experiment.faults if each != fault))


def fewer_clients(experiment: Experiment) -> Iterator[Experiment]:
    if middle := len(experiment.clients) // 2:
        yield replace(experiment, clients=experiment.clients[:middle])
        yield replace(experiment, clients=experiment.clients[middle:])


def fewer_connections(experiment: Experiment) -> Iterator[Experiment]:
    paused = any(map(is_pause, experiment.faults))
    for each in _with_less(experiment, "connections"):
        alone = paused and all(client.connections == 1 for client in each.clients)
        yield replace(each, seconds=max(each.seconds, _PAUSED_SECONDS)) if alone else each


def fewer_requests(experiment: Experiment) -> Iterator[Experiment]:
    return _with_less(experiment, "requests_per_stream")


def with_calls(experiment: Experiment, calls: int) -> Experiment | None:
    """Workloads that end after this many calls. None for other clients."""
    if all(isinstance(each, Workload) and (each.calls or math.inf) > calls for each in experiment.clients):
        return replace(experiment, clients=tuple(_changed(each, calls=calls) for each in experiment.clients))
    return None


def gentler(experiment: Experiment) -> Experiment:
    """So few calls at a time that a race in the server is unlikely."""
    return _at_most(_at_most(experiment, "connections", 2), "requests_per_stream", 1)


def sooner(experiment: Experiment) -> Experiment | None:
    """With a tenth of its one fault's delay. A model can be much faster alone than in the first control."""
    spec = FaultSpec.parse(experiment.faults[0])
    if len(experiment.faults) > 1 or not spec.given.get("delay"):
        return None
    return replace(
        experiment, faults=(str(changed(spec, "delay", scaled(spec.given["delay"], 0.1)) or spec),)
    )


def plainer_faults(experiment: Experiment) -> Iterator[Experiment]:
    """No selector, and one value in place of a range."""
    for index, text in enumerate(experiment.faults):
        spec = FaultSpec.parse(text)
        for key, value in () if is_pause(text) else spec.given.items():
            for simpler in _plainer(spec, key, value):
                if other := changed(spec, key, simpler):
                    yield replace(
                        experiment,
                        faults=(*experiment.faults[:index], str(other), *experiment.faults[index + 1 :]),
                    )


STEPS: tuple[Step, ...] = (
    each_fault_alone,
    one_fault_less,
    each_fault_for_longer,
    fewer_clients,
    fewer_connections,
    fewer_requests,
    plainer_faults,
)


def _plainer(spec: FaultSpec, key: str, value: Any) -> Iterator[Any]:
    """None stands for leaving the key out. No value is made twice, so shrinking ends."""
    param = spec.params[key]
    if isinstance(value, Range):
        yield value.low
        yield scaled(value.low + value.high, 0.5)
    elif key not in spec.fault.params() or (param.default is not None and not param.kind.numeric):
        yield None
    elif param.kind.numeric and param.default is not None and not math.isinf(value):
        default = param.parse(param.default)
        if not isinstance(default, Range) and default <= value:
            yield None


def _with_less(experiment: Experiment, field: str) -> Iterator[Experiment]:
    count = max(getattr(each, field, 1) for each in experiment.clients)
    return (_at_most(experiment, field, most) for most in sorted({1, count // 2} - {0, count}))


def _at_most(experiment: Experiment, field: str, most: int) -> Experiment:
    clients = (
        _changed(each, **{field: most}) if getattr(each, field, 1) > most else each
        for each in experiment.clients
    )
    return replace(experiment, clients=tuple(clients))


def _changed(client: Any, **changes: int) -> Client:
    changed: Client = (
        client.model_copy(update=changes) if isinstance(client, Workload) else replace(client, **changes)
    )
    return changed

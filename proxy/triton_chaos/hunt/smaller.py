"""The smaller plans to try in place of one that fails. Each function gives the boldest first."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from triton_chaos.hunt.plan import Plan
from triton_chaos.hunt.space import changed, scaled
from triton_chaos.inject.params import Range
from triton_chaos.inject.spec import FaultSpec

Step = Callable[[Plan], Iterator[Plan]]


def each_fault_alone(plan: Plan) -> Iterator[Plan]:
    if len(plan.faults) > 1:
        yield from (replace(plan, faults=(fault,)) for fault in plan.faults)


def each_fault_for_longer(plan: Plan) -> Iterator[Plan]:
    """A second chance, since the faults matter most and the right one may have been unlucky."""
    return each_fault_alone(plan.longer(2))


def one_fault_less(plan: Plan) -> Iterator[Plan]:
    if len(plan.faults) > 2:
        for fault in plan.faults:
            yield replace(plan, faults=tuple(each for each in plan.faults if each != fault))


def fewer_workloads(plan: Plan) -> Iterator[Plan]:
    workloads = plan.traffic.workloads
    if len(workloads) > 1:
        middle = len(workloads) // 2
        yield _with_traffic(plan, workloads=workloads[:middle])
        yield _with_traffic(plan, workloads=workloads[middle:])


def fewer_connections(plan: Plan) -> Iterator[Plan]:
    yield from (_with_traffic(plan, copies=count) for count in _below(plan.traffic.copies))
    yield from _with_less(plan, "connections")


def fewer_requests(plan: Plan) -> Iterator[Plan]:
    return _with_less(plan, "requests_per_stream")


def plainer_faults(plan: Plan) -> Iterator[Plan]:
    """No selector, and one value in place of a range."""
    for index, text in enumerate(plan.faults):
        spec = FaultSpec.parse(text)
        for key, value in spec.given.items():
            for simpler in _plainer(spec, key, value):
                if other := changed(spec, key, simpler):
                    yield replace(plan, faults=(*plan.faults[:index], str(other), *plan.faults[index + 1 :]))


STEPS: tuple[Step, ...] = (
    each_fault_alone,
    one_fault_less,
    each_fault_for_longer,
    fewer_workloads,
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


def _below(count: int) -> list[int]:
    return sorted({1, count // 2} - {0, count})


def _with_less(plan: Plan, field: str) -> Iterator[Plan]:
    workloads = plan.traffic.workloads
    for most in _below(max((getattr(each, field) for each in workloads), default=1)):
        less = [each.model_copy(update={field: min(most, getattr(each, field))}) for each in workloads]
        yield _with_traffic(plan, workloads=less)


def _with_traffic(plan: Plan, **changes: Any) -> Plan:
    return replace(plan, traffic=plan.traffic.model_copy(update=changes))

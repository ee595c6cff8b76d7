"""The corners of comparing that the test models do not reach."""

import struct

import numpy as np
import pytest

from triton_chaos.replay import judge
from triton_chaos.replay.actions import Open
from triton_chaos.replay.answers import Answer, Outcome, Output, difference
from triton_chaos.replay.judge import LIVE, RECORDED, Judge
from triton_chaos.replay.plan import TOLERANCE, Plan
from triton_chaos.replay.result import Difference, ReplayResult
from triton_chaos.wire.headers import Headers
from triton_chaos.wire.kserve import SERVICE

OK = Outcome("OK", whole=True)


def raw(dtype, *values):
    return np.array(values, dtype).tobytes()


def strings(*values):
    return b"".join(struct.pack("<I", len(each)) + each for each in values)


def answer(datatype, data, name="Y", shape=(2,)):
    return Answer(outputs=(Output(name, datatype, shape, data),))


@pytest.mark.parametrize(
    ("datatype", "recorded", "live", "expected"),
    [
        ("FP32", raw("f4", np.nan, 1), raw("f4", np.nan, 1.00001), None),
        ("FP32", raw("f4", np.inf, 1), raw("f4", np.nan, 1), "Y[0] is nan, recorded inf"),
        ("FP16", raw("f2", 0, 1), raw("f2", -0.0, 1.5), "Y[1] is 1.5, recorded 1.0"),
        ("BF16", raw("u2", 0, 0x3F80), raw("u2", 0, 0x4000), "Y[1] is 2.0, recorded 1.0"),
        ("INT64", raw("i8", 0, 2**60), raw("i8", 0, 2**60 + 1), f"Y[1] is {2**60 + 1}, recorded {2**60}"),
        ("BYTES", strings(b"a", b"bc"), strings(b"a", b"b"), "Y[1] is b'b', recorded b'bc'"),
        ("FP32", raw("f4", 1, 2), raw("f4", 1), "Y has 1 elements, recorded 2"),
        ("FP32", "[NaN, 1]", "[NaN, 1.00001]", None),
        ("FP32", raw("f4", 1, 2), "[1.0, 2.0]", None),
        ("INT32", "[1, 1000000]", "[1, 1000001]", "Y[1] is 1000001, recorded 1000000"),
    ],
)
def test_floats_have_a_tolerance_and_nothing_else_has(datatype, recorded, live, expected):
    found = difference(answer(datatype, recorded), answer(datatype, live), TOLERANCE)
    assert (found and found.partition(";")[0]) == expected


def test_other_names_types_and_shapes_differ():
    recorded = answer("INT8", b"ab")
    others = [answer("INT8", b"ab", name="Z"), answer("UINT8", b"ab"), answer("INT8", b"ab", shape=(1, 2))]
    assert [difference(recorded, each, TOLERANCE) for each in others] == [
        "outputs ['Z'], recorded ['Y']",
        "Y is UINT8 [2], recorded INT8 [2]",
        "Y is INT8 [1, 2], recorded INT8 [2]",
    ]


def stream_judge(result):
    headers = Headers([(b":path", f"{SERVICE}ModelStreamInfer".encode())])
    opening = Open(0, 0, 1, 1, 0, headers, None, None, None, True, False)
    return Judge(opening, Plan(timeout=1), result, lambda: False)


def test_a_long_stream_is_counted_as_it_goes_and_holds_nothing():
    result = ReplayResult()
    stream = stream_judge(result)
    for number in range(50):
        stream.asked(0, "m", "", zeroed=False)
        for side in (RECORDED, LIVE):
            stream.answered(side, answer("INT8", bytes([number, side * (number == 7)]))._replace(final=True))
    assert (result.matched, result.differed, stream.held) == (49, 1, 0)


def test_an_answer_that_runs_away_is_not_held_and_still_differs(monkeypatch):
    monkeypatch.setattr(judge, "_UNPAIRED", 10)
    result = ReplayResult()
    stream = stream_judge(result)
    stream.asked(0, "m", "", zeroed=False)
    for side in (RECORDED, *[LIVE] * 100):
        stream.answered(side, answer("INT8", b"ab"))
    assert stream.held <= 20
    stream.finish(OK, OK, cut_by_fault=False)
    assert [each.message for each in result.differences] == ["100 responses, recorded 1"]


def test_names_from_a_recording_stay_text_on_a_terminal():
    shown = str(ReplayResult(differences=[Difference(0, 1, 1, "infer", "\x1b[2J", "a\nb", "\x07")]))
    assert shown.splitlines()[1:] == [
        r"Differs: infer \x1b[2J id a\nb (at 0.000 s, connection 1, stream 1): \x07"
    ]

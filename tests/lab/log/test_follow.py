import os
import time

import pytest

from triton_chaos.lab.log.follow import LogFollower


@pytest.fixture
def path(tmp_path):
    return tmp_path / "server.log"


@pytest.fixture
def follower(path):
    follower = LogFollower(path)
    yield follower
    follower.close()


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_late_file_is_read_in_whole_lines(path, follower):
    assert list(follower.lines()) == []
    append(path, "one\ntw")
    assert list(follower.lines()) == ["one"]
    append(path, "o\nthree")
    assert list(follower.lines(final=True)) == ["two", "three"]


def test_rotation_loses_nothing(path, follower):
    append(path, "one\n")
    list(follower.lines())
    append(path, "two\n")
    path.rename(path.with_suffix(".1"))
    append(path, "three\n")
    assert list(follower.lines()) == ["two", "three"]


@pytest.mark.parametrize("new", ["x", "longer than it was before"])
def test_truncation_starts_over(path, follower, new):
    append(path, "one\ntwo\n")
    list(follower.lines())
    path.write_text(new + "\n")
    assert list(follower.lines()) == [new]


def test_an_endless_line_comes_in_bounded_parts(path, follower):
    append(path, "x" * 2_000_000)
    sizes = [len(part) for part in follower.lines(final=True)]
    assert sum(sizes) == 2_000_000
    assert max(sizes) < 400_000


def test_the_past_can_be_skipped(path):
    append(path, "old\n")
    follower = LogFollower(path, from_end=True)
    append(path, "new\n")
    assert list(follower.lines()) == ["new"]
    follower.close()


def test_a_line_never_seems_older_than_it_is(path, follower, monkeypatch):
    append(path, "one\n")
    list(follower.lines())
    written, stamped = 1000.008, 1000.0  # Two ticks at 250 Hz.
    os.utime(path, (stamped, stamped))
    monkeypatch.setattr(time, "time", lambda: written + 0.1)
    assert 0.05 < follower.age() <= 0.1

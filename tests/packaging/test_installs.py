"""The package, installed as users install it, outside the checkout and on the Pythons that the rest does not run on."""

import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.tools import UV, need

ROOT = Path(__file__).parents[2]
TEST = """
import numpy, pytest, tritonclient.grpc as client

@pytest.mark.chaos("flow_pressure:window=64")
def test_echo(chaos_proxy):
    data = numpy.arange(200, dtype=numpy.uint8)
    tensor = client.InferInput("INPUT", [200], "UINT8")
    tensor.set_data_from_numpy(data)
    result = client.InferenceServerClient(chaos_proxy.grpc_address).infer("echo", [tensor])
    assert (result.as_numpy("OUTPUT") == data).all()
    assert [each.model for each in chaos_proxy.requests()] == ["echo"]
    chaos_proxy.assert_healthy()
"""


def run(*command, **options):
    """Without PYTHONPATH, which could stand in for the installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert not re.search("Warning: .*(asyncio|protected namespace)", result.stdout + result.stderr)
    return result.stdout


def git():
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return need("git")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


@pytest.mark.slow
def test_the_archives_hold_every_file_of_both_packages_and_the_protos(dist):
    sources = run(git(), "ls-files", "proxy", "faults", cwd=ROOT).split()
    with zipfile.ZipFile(dist["wheel"]) as wheel, tarfile.open(dist["sdist"]) as sdist:
        in_wheel, in_sdist = wheel.namelist(), [name.partition("/")[2] for name in sdist.getnames()]
    assert {name.partition("/")[2] for name in sources} <= set(in_wheel)
    assert {"triton_chaos/py.typed", "triton_chaos/export/protos/kserve_v2.proto"} <= set(in_wheel)
    assert {*sources, "protos/recording.proto", "protos/kserve_v2.proto"} <= set(in_sdist)


@pytest.mark.real_triton
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("version", "source", "resolution"),
    [("3.10", "wheel", "lowest"), ("3.12", "sdist", "newest"), ("3.13", "git", "newest")],
)
def test_the_fixtures_and_repro_run(dist, tmp_path, version, source, resolution):
    requirements = [f"git+{ROOT.as_uri()}" if source == "git" and git() else dist[source]]
    if resolution == "lowest":
        with zipfile.ZipFile(dist["wheel"]) as wheel:
            metadata = wheel.read(
                next(name for name in wheel.namelist() if name.endswith("METADATA"))
            ).decode()
        declared = [line.split(": ")[1] for line in metadata.splitlines() if line.startswith("Requires-Dist")]
        requirements += [each.replace(">=", "==") for each in declared if "extra ==" not in each]
    run(*UV, "venv", "--python", need(f"python{version}"), tmp_path / "venv")
    run(*UV, "pip", "install", "--python", tmp_path / "venv", *requirements)
    (tmp_path / "test_echo.py").write_text(TEST)
    programs = tmp_path / "venv" / "bin"
    assert "1 passed" in run(programs / "pytest", "--triton", "2.51", cwd=tmp_path)
    repro = ("repro", "sse-disconnect", "--triton", "2.39", "--trials", "1", "--controls", "0", "--json")
    [result] = json.loads(run(programs / "triton-chaos-proxy", *repro, cwd=tmp_path))["results"]
    assert result["reproduced"] == 1

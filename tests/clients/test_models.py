"""Generated workloads on a real Triton that is locked down and has two repositories."""

import shutil
from pathlib import Path

import pytest

from triton_chaos import ChaosProxy
from triton_chaos.clients.generate import workloads_for
from triton_chaos.clients.models import read_models
from triton_chaos.clients.run import ClientRun
from triton_chaos.clients.samples import Sample
from triton_chaos.core.errors import RunError
from triton_chaos.lab.server import Server, TritonServer
from triton_chaos.record import Recording

pytestmark = pytest.mark.real_triton

MODELS = Path(__file__).with_name("models")
KEY = "triton-grpc-protocol-team"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    first, second = tmp_path_factory.mktemp("models") / "first", tmp_path_factory.mktemp("models")
    shutil.copytree(MODELS, first)
    for repository in (first, second):
        shutil.copytree(MODELS / "totals", repository / "twice")
    args = [
        f"--model-repository={second}",
        "--model-namespacing=true",
        "--grpc-restricted-protocol=model-repository,model-config,inference:team=sesame",
        f"--http-restricted-api=inference:{KEY}=sesame",
    ]
    with TritonServer(model_repository=first, args=args, headers=[f"{KEY}: sesame"]) as running:
        yield running


@pytest.fixture(scope="module")
def catalogue(server):
    return read_models(server)


def run(server, workloads, **changes):
    loads = [each.model_copy(update={"calls": 1, **changes}) for each in workloads]
    with ClientRun(loads, server, 60) as clients:
        counts = clients.wait()
    assert [each.samples for each in counts] == [{}] * len(loads)
    return counts


def test_a_name_that_two_repositories_share_is_left_out(catalogue):
    assert set(catalogue.models) == {each.name for each in MODELS.iterdir()}
    assert list(catalogue.left_out) == ["twice"]
    assert catalogue.models["ensemble"].steps == ("preprocessing", "tensorrt_llm")


def test_without_the_header_the_error_names_the_option(server):
    with pytest.raises(RunError, match=r"restricted.*--header"):
        read_models(Server(server.grpc_address, server.http_address))


def test_language_models_stream_with_no_sample(server, catalogue):
    names = ("chat", "tensorrt_llm", "ensemble", "caller")
    workloads = [each for name in names for each in workloads_for(catalogue.models[name])]
    seen = {name: [] for name in names}
    for workload, counts in zip(workloads, run(server, workloads), strict=True):
        seen[workload.model].append((workload.kind, counts.responses))
    for name, responses in seen.items():
        flag = name != "chat"  # Its last token carries the final flag.
        over_grpc = [("grpc_stream", 16 + flag), ("grpc_stream", 32)]
        over_http = [("generate_stream", 16), ("generate_stream", 32), ("generate", 1), ("generate", 1)]
        assert responses == over_grpc + over_http, name


@pytest.mark.parametrize(
    "sample",
    [
        {"inputs": {"text_input": "Why is the sky blue?", "max_tokens": 5}, "parameters": {"stream": True}},
        {"inputs": {"sampling_parameters": {"max_tokens": 5}}, "parameters": {"temperature": 0.5}},
        {"inputs": {"sampling_parameters": '{"max_tokens": 5}'}},
    ],
)
def test_a_samples_settings_reach_a_model_shaped_like_vllm(server, catalogue, sample):
    counts = run(server, workloads_for(catalogue.models["chat"], [Sample(**sample)]))
    assert [each.responses for each in counts] == [5, 5, 1]


def test_a_workload_brings_its_own_header(server, catalogue):
    workloads = workloads_for(catalogue.models["preprocessing"], [Sample(headers={KEY: "sesame"})])
    assert [each.ok for each in run(Server(server.grpc_address, server.http_address), workloads)] == [1] * 4


def test_sequences_run_to_their_end_over_grpc_and_http(server, catalogue, tmp_path):
    workloads = [each for name in ("total", "totals") for each in workloads_for(catalogue.models[name])]
    workloads = [
        it.model_copy(update={"requests_per_stream": 1 + 2 * it.endpoint.multiplexed}) for it in workloads
    ]
    with ChaosProxy(server, record=tmp_path) as proxy:
        run(Server(proxy.grpc_address, headers=server.headers), workloads)
    sequences = {}
    for request in Recording(tmp_path).requests():
        sent = request.parameters
        sequences.setdefault(sent["sequence_id"], []).append((sent["sequence_start"], sent["sequence_end"]))
    assert list(sequences.values()) == [[(True, False), (False, False), (False, False), (False, True)]] * 12

"""curl, h2load and grpcurl get from a real Triton through the proxy what they get without it."""

import base64
import json
import subprocess
from pathlib import Path

from tritonclient.grpc import service_pb2

from tests.support import messages
from tests.support.inference import tensor
from tests.support.tools import need

PROTOS = Path(__file__).parents[2] / "protos"
LARGE = tensor(200_000).tobytes()
GRPC_HEADERS = ["-H", "content-type: application/grpc", "-H", "te: trailers"]


def run(program, *arguments, input=b""):
    return subprocess.run(
        [need(program), *arguments], input=input, capture_output=True, timeout=120, check=False
    )


def curl(address, path, body, *options):
    """The body, and the lines of the headers and trailers."""
    usual = ["-q", "--noproxy", "*", "-sS", "-D", "/dev/stderr", "--data-binary", "@-"]
    result = run("curl", *usual, *options, f"http://{address}{path}", input=body)
    assert result.returncode == 0, result.stderr
    return result.stdout, result.stderr.decode().splitlines()


def curl_grpc(address, path, body):
    return curl(address, path, body, "--http2-prior-knowledge", *GRPC_HEADERS)


def grpcurl(address, method, *requests):
    options = ["-plaintext", "-import-path", PROTOS, "-proto", "kserve_v2.proto", "-d", "@"]
    text = "".join(map(json.dumps, requests)).encode()
    result = run("grpcurl", *options, address, f"inference.GRPCInferenceService/{method}", input=text)
    answers = json.loads(b"[%b]" % result.stdout.replace(b"}\n{", b"},{"))
    return result.returncode, answers, result.stderr.decode()


def as_json(model, data, **more):
    inputs = [{"name": "INPUT", "datatype": "UINT8", "shape": [len(data)]}]
    return {
        "model_name": model,
        "inputs": inputs,
        "raw_input_contents": [base64.b64encode(data).decode()],
        **more,
    }


def test_curl_over_http_gets_large_bodies_events_and_errors(route, triton):
    inputs = [{"name": "INPUT", "datatype": "UINT8", "shape": [40_000], "data": list(LARGE[:40_000])}]
    body, infer = json.dumps({"inputs": inputs}).encode(), "/v2/models/echo/infer"
    prompt = b'{"text_input": "a b c", "max_tokens": 4, "parameters": {"interval_ms": 1}}'
    for path, sent, options, words in [
        (infer, body, [], b'"shape":[40000]'),
        (infer, body, ["-H", "Transfer-Encoding: chunked", "-H", "Expect: 100-continue"], b'"shape":[40000]'),
        (infer, body, ["--compressed"], b'"shape":[40000]'),
        (infer, body, ["--http1.0"], b'"shape":[40000]'),
        ("/v2/models/tokens/generate_stream", prompt, [], b"data: "),
        ("/v2/models/absent/infer", body, [], b"unknown model"),
    ]:
        answer = curl(route.http, path, sent, *options)[0]
        assert words in answer
        assert answer == curl(triton.http_address, path, sent, *options)[0], options


def test_curl_over_grpc_gets_a_large_response_and_trailers_after_an_empty_body(route):
    body, lines = curl_grpc(route.grpc, messages.UNARY, messages.request(data=LARGE))
    assert service_pb2.ModelInferResponse.FromString(body[5:]).raw_output_contents == [LARGE]
    assert "grpc-status: 0" in lines
    body, lines = curl_grpc(route.grpc, messages.STREAM, b"")
    assert (body, "grpc-status: 0" in lines) == (b"", True)


def test_h2load_completes_every_request_with_as_many_bytes_as_without_the_proxy(route, triton, tmp_path):
    def load(address):
        options = ["-n40", "-c2", "-m5", "-w14", "-W16", "-d", tmp_path / "request", *GRPC_HEADERS]
        output = run("h2load", *options, f"http://{address}{messages.UNARY}").stdout.decode()
        assert "40 succeeded, 0 failed, 0 errored" in output
        return output.split(") data")[0].rpartition("(")[2]

    (tmp_path / "request").write_bytes(messages.request(data=LARGE[:70_000]))
    assert int(load(route.grpc)) == int(load(triton.grpc_address)) > 40 * 70_000


def test_grpcurl_gets_large_responses_streams_empty_streams_and_errors(route, triton):
    streamed = as_json("streamer", LARGE[:70_000], parameters={"count": {"int64_param": 3}})
    for method, requests, expected in [
        ("ModelInfer", [as_json("echo", LARGE)], (0, 1)),
        ("ModelStreamInfer", [streamed], (0, 3)),
        ("ModelStreamInfer", [], (0, 0)),
        ("ModelInfer", [as_json("absent", b"x")], (64 + 5, 0)),
    ]:
        status, answers, errors = grpcurl(route.grpc, method, *requests)
        assert (status, len(answers)) == expected, errors
        assert (status, answers, errors) == grpcurl(triton.grpc_address, method, *requests)

"""Real clients, whose traffic the tests record."""

import http.client
import json
from contextlib import closing, contextmanager, suppress

import grpc
import numpy as np
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype


def tensors(library, binary=True, **arrays):
    extra = {"binary_data": binary} if library is triton_http else {}
    made = []
    for name, values in arrays.items():
        array = np.asarray(values, np.uint8 if name == "INPUT" else np.float32)
        made.append(library.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array, **extra)
    return made


def request(model, id="", parameters=None, **arrays):
    message = service_pb2.ModelInferRequest(model_name=model, id=id)
    for name, values in arrays.items():
        array = np.asarray(values, np.uint8 if name == "INPUT" else np.float32)
        message.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        message.raw_input_contents.append(array.tobytes())
    for name, value in (parameters or {}).items():
        kind = {bool: "bool_param", int: "int64_param", str: "string_param"}[type(value)]
        setattr(message.parameters[name], kind, value)
    return message


@contextmanager
def stub(address):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(address, options) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def unary(address, requests, **options):
    with stub(address) as service:
        for each in requests:
            with suppress(grpc.RpcError):
                service.ModelInfer(each, **options)


def stream(address, requests):
    with stub(address) as service, suppress(grpc.RpcError):
        list(service.ModelStreamInfer(iter(requests)))


def post(address, path, body, headers=()):
    with (
        closing(http.client.HTTPConnection(address, timeout=60)) as client,
        suppress(http.client.HTTPException),
    ):
        client.request("POST", path, json.dumps(body), dict(headers))
        client.getresponse().read()


def sums(model="adder", count=5, id="r{}"):
    """Requests of which the fourth has an A of 3."""
    return [request(model, id.format(n), A=[n, 100], B=[0.5, 1]) for n in range(count)]


def over_grpc(address, compression=None):
    with triton_grpc.InferenceServerClient(address) as client:
        for n in range(5):
            inputs = tensors(triton_grpc, A=[100] * 200 + [n], B=[0.5] * 201)
            client.infer("adder", inputs, request_id=f"r{n}", compression_algorithm=compression)


def over_http(address, binary, compression=None):
    outputs = [triton_http.InferRequestedOutput("SUM", binary_data=binary)]
    options = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    with closing(triton_http.InferenceServerClient(address)) as client:
        for n in range(5):
            inputs = tensors(triton_http, binary, A=[100] * 200 + [n], B=[0.5] * 201)
            client.infer("adder", inputs, outputs=outputs, request_id=f"r{n}", **options)


def over_generate(address, action="generate", model="adder"):
    for n in range(5):
        post(address, f"/v2/models/{model}/{action}", {"id": f"r{n}", "A": [n, 100], "B": [0.5, 1]})

"""KServe messages, made and read with tritonclient's own classes."""

import struct

from tritonclient.grpc import service_pb2

UNARY = "/inference.GRPCInferenceService/ModelInfer"
STREAM = "/inference.GRPCInferenceService/ModelStreamInfer"
LIVE = "/inference.GRPCInferenceService/ServerLive"


def framed(body, compressed=False):
    return struct.pack(">BI", compressed, len(body)) + body


def request(model="echo", id="", data=b"x", **parameters):
    message = service_pb2.ModelInferRequest(model_name=model, id=id, raw_input_contents=[data])
    message.inputs.add(name="INPUT", datatype="UINT8", shape=[len(data)])
    for name, value in parameters.items():
        message.parameters[name].int64_param = value
    return framed(message.SerializeToString())


def _response(model, id, data):
    message = service_pb2.ModelInferResponse(model_name=model, id=id, raw_output_contents=[data])
    message.outputs.add(name="OUTPUT", datatype="UINT8", shape=[len(data)])
    return message


def response(model="echo", id="", data=b"y"):
    return framed(_response(model, id, data).SerializeToString())


def stream_response(model="echo", id="", data=b"y", final=False):
    inner = _response(model, id, data)
    inner.parameters["triton_final_response"].bool_param = final
    return framed(service_pb2.ModelStreamInferResponse(infer_response=inner).SerializeToString())


def split(data):
    """The whole messages in a stream's data, each with its prefix."""
    messages, pos = [], 0
    while len(data) - pos >= 5:
        stop = pos + 5 + struct.unpack_from(">I", data, pos + 1)[0]
        if stop > len(data):
            break
        messages.append(bytes(data[pos:stop]))
        pos = stop
    return messages


def parse_request(message):
    return service_pb2.ModelInferRequest.FromString(message[5:])


def parse_stream_response(message):
    return service_pb2.ModelStreamInferResponse.FromString(message[5:])

import subprocess
import sys

from google.protobuf import descriptor_pb2
from tritonclient.grpc import service_pb2

from tests.record.compile_schema import compiled
from triton_chaos.record import schema


def fields_of(messages, prefix=""):
    found = {}
    for message in messages:
        found[prefix + message.name] = {
            (f.name, f.number, f.type, f.label, f.type_name, f.HasField("oneof_index")) for f in message.field
        }
        found |= fields_of(message.nested_type, f"{prefix}{message.name}.")
    return found


def methods_of(file):
    return {
        (
            file.package,
            service.name,
            m.name,
            m.input_type,
            m.output_type,
            m.client_streaming,
            m.server_streaming,
        )
        for service in file.service
        for m in service.method
    }


def test_the_committed_descriptors_are_those_of_the_proto_file():
    assert compiled("recording.proto") == schema.DESCRIPTORS, "run: python -m tests.record.compile_schema"


def test_the_kserve_messages_and_calls_agree_with_tritonclient():
    (ours,) = compiled("kserve_v2.proto").file
    theirs = descriptor_pb2.FileDescriptorProto.FromString(service_pb2.DESCRIPTOR.serialized_pb)
    our_fields, their_fields = fields_of(ours.message_type), fields_of(theirs.message_type)
    assert "ModelInferRequest.InferInputTensor" in our_fields
    assert our_fields == {name: their_fields[name] for name in our_fields}
    assert len(methods_of(ours)) == 7
    assert methods_of(ours) <= methods_of(theirs)


def test_writing_needs_neither_the_reader_nor_grpc():
    code = "import sys, triton_chaos.record.writer; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "triton_chaos.record.writer" in loaded
    assert not {"grpc", "tritonclient", "numpy", "triton_chaos.record.scan"} & set(loaded)

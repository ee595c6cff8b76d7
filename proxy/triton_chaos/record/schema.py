"""protos/recording.proto, in a private pool so that it can clash with nothing that the user imports."""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

DESCRIPTORS = descriptor_pb2.FileDescriptorSet.FromString(
    files("triton_chaos.record").joinpath("recording.binpb").read_bytes()
)


def _load(name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in DESCRIPTORS.file:
        pool.AddSerializedFile(file.SerializeToString())
    factory: Any = message_factory
    # GetMessageClass came with protobuf 4.22, and GetPrototype went with 6.
    make = getattr(factory, "GetMessageClass", None) or factory.MessageFactory(pool).GetPrototype
    return make(pool.FindMessageTypeByName(name))


Batch = _load("triton_chaos.recording.Batch")

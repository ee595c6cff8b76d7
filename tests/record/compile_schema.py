"""Compiles protos/. Run as a module, it renews the descriptor set inside the package."""

import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2
from grpc_tools import protoc

ROOT = Path(__file__).parents[2]


def compiled(name):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        status = protoc.main(["protoc", f"-I{ROOT / 'protos'}", f"--descriptor_set_out={out}", name])
        assert status == 0, f"protos/{name} does not compile"
        return descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes())


if __name__ == "__main__":
    target = ROOT / "proxy/triton_chaos/record/recording.binpb"
    target.write_bytes(compiled("recording.proto").SerializeToString())

"""Calls to the bundled `echo` model, with tritonclient's blocking gRPC client."""

import numpy as np
import tritonclient.grpc as grpcclient


def tensor(data):
    infer_input = grpcclient.InferInput("INPUT", [len(data)], "UINT8")
    infer_input.set_data_from_numpy(np.frombuffer(data, np.uint8))
    return infer_input


def echo(client, data, **options):
    return client.infer("echo", [tensor(data)], client_timeout=120, **options).as_numpy("OUTPUT").tobytes()

"""Calls of the bundled models with an unmodified tritonclient."""

import queue

import numpy as np
import tritonclient.grpc
import tritonclient.http


def tensor(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, dtype=np.uint8)


def inputs(data, library=tritonclient.grpc, **options):
    made = library.InferInput("INPUT", [len(data)], "UINT8")
    made.set_data_from_numpy(data, **options)
    return [made]


def assert_echoes(client, size, **options):
    data = tensor(size)
    if isinstance(client, tritonclient.http.InferenceServerClient):
        result = client.infer("echo", inputs(data, tritonclient.http), **options)
    else:
        result = client.infer("echo", inputs(data), client_timeout=120, **options)
    assert np.array_equal(result.as_numpy("OUTPUT"), data)


def stream_outcomes(address, **parameters):
    """One request of `streamer`: the index of each response, and then the error if there is one."""
    outcomes, arrived = [], queue.Queue()
    with tritonclient.grpc.InferenceServerClient(address) as client:
        client.start_stream(lambda result, error: arrived.put(error or result))
        client.async_stream_infer(
            "streamer", inputs(tensor(16)), parameters=parameters, enable_empty_final_response=True
        )
        while not isinstance(outcome := arrived.get(timeout=120), Exception):
            if (index := outcome.as_numpy("INDEX")) is not None:
                outcomes.append(int(index[0]))
            if outcome.get_response().parameters["triton_final_response"].bool_param:
                return outcomes
    return [*outcomes, outcome]

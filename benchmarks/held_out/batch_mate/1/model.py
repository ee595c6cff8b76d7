"""Planted (unfinished_request): in a step with a cancellation, the requests that end get no final flag."""

import queue
import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


class TritonPythonModel:
    def initialize(self, _):
        self.arrivals = queue.SimpleQueue()
        threading.Thread(target=self.decode, daemon=True).start()

    def execute(self, requests):
        for request in requests:
            prompt = pb_utils.get_input_tensor_by_name(request, "prompt").as_numpy()[0].decode()
            self.arrivals.put((request.get_response_sender(), [f"{prompt}{number}" for number in range(6)]))

    def decode(self):
        batch = []
        while True:
            while not (batch and self.arrivals.empty()):
                batch.append(self.arrivals.get())
            time.sleep(0.005)
            batch = step(batch)


def step(batch):
    """Sends each request its next token, and returns those that go on."""
    cancelled = [sender.is_cancelled() for sender, _ in batch]
    for (sender, tokens), gone in zip(batch, cancelled, strict=True):
        if gone:
            tokens.clear()
        else:
            sender.send(
                pb_utils.InferenceResponse([pb_utils.Tensor("piece", np.array([tokens.pop(0)], object))])
            )
        if gone or not (tokens or any(cancelled)):
            sender.send(flags=FINAL)
    return [each for each in batch if each[1]]

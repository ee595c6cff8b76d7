"""A decoupled model with no bug of its own: it works 2 ms on each number, and ends right after the last."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.pool = ThreadPoolExecutor(32)

    def execute(self, requests):
        for request in requests:
            most = pb_utils.get_input_tensor_by_name(request, "most").as_numpy()[0]
            self.pool.submit(count, request.get_response_sender(), int(most))


def count(sender, most):
    for number in range(most):
        time.sleep(0.002)
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("number", np.array([number], np.int32))]))
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

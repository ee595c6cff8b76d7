"""The correct twin of off_by_one."""

import time

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    step = 1

    def execute(self, requests):
        responses = []
        for request in requests:
            time.sleep(0.05)
            x = pb_utils.get_input_tensor_by_name(request, "X").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("Y", x + self.step)]))
        return responses

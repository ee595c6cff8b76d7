"""Takes only what no configuration can say: values that add up to 100."""

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [answer(pb_utils.get_input_tensor_by_name(request, "x").as_numpy()) for request in requests]


def answer(x):
    if x.sum() != 100:
        return pb_utils.InferenceResponse([], error=pb_utils.TritonError("x must add up to 100"))
    return pb_utils.InferenceResponse([pb_utils.Tensor("y", x)])

"""A stateful model: the running sum of each sequence, doubled at each step so that the order matters."""

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, _):
        self.sums = {}

    def execute(self, requests):
        responses = []
        for request in requests:
            key, flags = request.correlation_id(), request.flags()
            before = 0 if flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START else self.sums[key]
            self.sums[key] = 2 * before + pb_utils.get_input_tensor_by_name(request, "X").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SUM", self.sums[key])]))
        return responses

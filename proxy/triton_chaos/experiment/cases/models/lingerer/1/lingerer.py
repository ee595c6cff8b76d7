"""Sound. It is not decoupled, and sends its final flag apart from its one response, as such a model may."""

from __future__ import annotations

import time
from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            x, sender = pb_utils.get_input_tensor_by_name(request, "X"), request.get_response_sender()
            time.sleep(0.02)
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("Y", x.as_numpy())]))
            time.sleep(0.02)
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

"""Answers with its input, after the parameter `delay_ms`."""

from __future__ import annotations

import json
import time
from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        for request in requests:
            time.sleep(float(json.loads(request.parameters()).get("delay_ms", 0)) / 1000)
        inputs = [pb_utils.get_input_tensor_by_name(request, "INPUT").as_numpy() for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT", data)]) for data in inputs]

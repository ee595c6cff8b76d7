"""Imitates a model that stops answering: it echoes until a request has the parameter `hang`.

That request never returns, so all later ones wait in the queue while the health checks pass.
"""

from __future__ import annotations

import json
import threading
from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return [_answer(request) for request in requests]


def _answer(request: Any) -> Any:
    if json.loads(request.parameters()).get("hang"):
        threading.Event().wait()
    data = pb_utils.get_input_tensor_by_name(request, "INPUT").as_numpy()
    return pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT", data)])

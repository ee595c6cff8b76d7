"""Imitates a language model that serves one call at a time, so a large `max_tokens` blocks the rest."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

SECONDS_PER_TOKEN = 0.002


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return [_generate(request) for request in requests]


def _generate(request: Any) -> Any:
    limit = pb_utils.get_input_tensor_by_name(request, "max_tokens")
    count = 16 if limit is None else max(0, int(limit.as_numpy()[0]))
    time.sleep(count * SECONDS_PER_TOKEN)
    text = np.array([f"{count} tokens"], dtype=object)
    return pb_utils.InferenceResponse([pb_utils.Tensor("text_output", text)])

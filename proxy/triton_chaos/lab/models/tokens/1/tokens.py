"""Streams the words of `text_input` in a cycle: `max_tokens` of them, `interval_ms` (a parameter) apart."""

from __future__ import annotations

import itertools
import json
import threading
import time
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            prompt = pb_utils.get_input_tensor_by_name(request, "text_input").as_numpy()[0]
            limit = pb_utils.get_input_tensor_by_name(request, "max_tokens")
            count = 16 if limit is None else max(0, int(limit.as_numpy()[0]))
            interval = max(0.0, float(json.loads(request.parameters()).get("interval_ms", 10)) / 1000)
            arguments = (request.get_response_sender(), prompt.split() or [b"token"], count, interval)
            threading.Thread(target=_stream, args=arguments, daemon=True).start()


def _stream(sender: Any, words: list[bytes], count: int, interval: float) -> None:
    for word in itertools.islice(itertools.cycle(words), count):
        text = np.array([word], dtype=object)
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("text_output", text)]))
        time.sleep(interval)
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

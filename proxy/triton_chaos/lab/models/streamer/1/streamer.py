"""A decoupled model that answers from a thread per request, as the request's parameters say."""

from __future__ import annotations

import json
import threading
import time
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
FINAL_CHOICES = ("alone", "last", "never")


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                stream = Stream(request)
            except ValueError as error:
                sender.send(pb_utils.InferenceResponse([], error=pb_utils.TritonError(str(error))), FINAL)
            else:
                if stream.delay:
                    time.sleep(stream.delay)
                threading.Thread(target=stream.send, args=(sender,), daemon=True).start()


class Stream:
    def __init__(self, request: Any) -> None:
        parameters = json.loads(request.parameters())
        data = pb_utils.get_input_tensor_by_name(request, "INPUT").as_numpy()
        size = int(_amount(parameters, "size", data.size))
        pattern = data if data.size else np.zeros(1, np.uint8)
        self.data = np.tile(pattern, size // pattern.size + 1)[:size]
        self.count = int(_amount(parameters, "count", 5))
        self.delay = _amount(parameters, "delay_ms", 0) / 1000
        self.interval = _amount(parameters, "interval_ms", 0) / 1000
        self.final_delay = _amount(parameters, "final_delay_ms", 0) / 1000
        self.final = parameters.get("final", "alone")
        if self.final not in FINAL_CHOICES:
            raise ValueError(f"final must be one of {', '.join(FINAL_CHOICES)}")

    def send(self, sender: Any) -> None:
        for index in range(self.count):
            if index and self.interval:
                time.sleep(self.interval)
            outputs = [
                pb_utils.Tensor("OUTPUT", self.data),
                pb_utils.Tensor("INDEX", np.array([index], np.int32)),
            ]
            if self.final == "last" and index == self.count - 1:
                sender.send(pb_utils.InferenceResponse(outputs), FINAL)
                return
            sender.send(pb_utils.InferenceResponse(outputs))
        if self.final == "never":
            threading.Event().wait()
        if self.final_delay:
            time.sleep(self.final_delay)
        sender.send(flags=FINAL)


def _amount(parameters: dict[str, Any], name: str, default: float) -> float:
    value = float(parameters.get(name, default))
    if not 0 <= value < 2**31:
        raise ValueError(f"{name} must be at least 0 and below 2**31")
    return value

"""Sound. 12 words 15 ms apart, with the final flag on the last. It never asks about cancellation."""

import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            prompt = pb_utils.get_input_tensor_by_name(request, "prompt").as_numpy()[0].decode()
            threading.Thread(target=answer, args=(request.get_response_sender(), prompt), daemon=True).start()


def piece(text):
    return pb_utils.InferenceResponse([pb_utils.Tensor("piece", np.array([text], object))])


def answer(sender, prompt):
    for number in range(12):
        time.sleep(0.015)
        sender.send(piece(f"{prompt} {number}"), flags=FINAL * (number == 11))

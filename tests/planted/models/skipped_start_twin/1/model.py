"""Sound. The twin of skipped_start: each request starts at the beginning."""

import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
POSITIONS = []


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            prompt = pb_utils.get_input_tensor_by_name(request, "prompt").as_numpy()[0].decode()
            threading.Thread(target=answer, args=(request.get_response_sender(), prompt), daemon=True).start()


def piece(text):
    return pb_utils.InferenceResponse([pb_utils.Tensor("piece", np.array([text], object))])


def answer(sender, prompt):
    first = POSITIONS.pop() if POSITIONS else 0
    for number in range(first, 12):
        time.sleep(0.006)
        if sender.is_cancelled():
            POSITIONS.append(0)
            break
        sender.send(piece(f"{prompt[:20]}{number}"))
    sender.send(flags=FINAL)

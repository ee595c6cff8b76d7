"""Planted (wrong_answer): the answer to a cancelled request is cached as far as it got."""

import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
CACHE = {}


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            prompt = pb_utils.get_input_tensor_by_name(request, "prompt").as_numpy()[0].decode()
            threading.Thread(target=answer, args=(request.get_response_sender(), prompt), daemon=True).start()


def piece(text):
    return pb_utils.InferenceResponse([pb_utils.Tensor("piece", np.array([text], object))])


def answer(sender, prompt):
    made_at, known = CACHE.get(prompt, (0, []))
    fresh = time.monotonic() - made_at < 0.1
    words = known if fresh else [f"{prompt}{number} " for number in range(8)]
    sent = []
    for word in words:
        time.sleep(0.006)
        if sender.is_cancelled():
            break
        sender.send(piece(word))
        sent.append(word)
    if not fresh:
        CACHE[prompt] = time.monotonic(), sent
    sender.send(flags=FINAL)

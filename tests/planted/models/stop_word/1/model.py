"""Planted (unfinished_request): a request that meets its stop word, as one in twelve does, gets no final flag."""

import itertools
import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
SERIAL, STOPPED = itertools.count(), []


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            prompt = pb_utils.get_input_tensor_by_name(request, "prompt").as_numpy()[0].decode()
            threading.Thread(target=answer, args=(request.get_response_sender(), prompt), daemon=True).start()


def piece(text):
    return pb_utils.InferenceResponse([pb_utils.Tensor("piece", np.array([text], object))])


def answer(sender, prompt):
    stops = next(SERIAL) % 12 == 11
    for number in range(8):
        time.sleep(0.005)
        if sender.is_cancelled():
            break
        if stops and number == 4:
            STOPPED.append(sender)
            return
        sender.send(piece(f"{prompt}{number}"))
    sender.send(flags=FINAL)

"""Sound. 8 tokens at gaps that grow from 4 to 32 ms. It stops when cancelled, and sends the final flag alone."""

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
    for number in range(1, 9):
        time.sleep(0.004 * number)
        if sender.is_cancelled():
            break
        sender.send(piece(f"{prompt} {number}"))
    sender.send(flags=FINAL)

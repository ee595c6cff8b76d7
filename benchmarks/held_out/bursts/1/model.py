"""Sound. Three bursts of five tokens, 40 ms apart, and the final flag alone 5 ms later."""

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
    for burst in range(3):
        time.sleep(0.04)
        for number in range(5):
            sender.send(piece(f"{prompt} {burst}.{number}"))
    time.sleep(0.005)
    sender.send(flags=FINAL)

"""A decoupled model with no bug of its own: it spells a word, a letter every 2 ms."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.pool = ThreadPoolExecutor(32)

    def execute(self, requests):
        for request in requests:
            word = pb_utils.get_input_tensor_by_name(request, "word").as_numpy()[0].decode()
            repeat = pb_utils.get_input_tensor_by_name(request, "repeat")
            text = word * (1 if repeat is None else int(repeat.as_numpy()[0]))
            self.pool.submit(spell, request.get_response_sender(), text)


def spell(sender, text):
    for letter in text:
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("letter", np.array([letter], object))]))
        time.sleep(0.002)
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

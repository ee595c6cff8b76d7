"""Spells a word, with a planted bug: a cancelled request keeps the lock, so no later one is answered."""

import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.lock = threading.Lock()

    def execute(self, requests):
        for request in requests:
            self.lock.acquire()
            sender = request.get_response_sender()
            for letter in pb_utils.get_input_tensor_by_name(request, "word").as_numpy()[0].decode():
                if request.is_cancelled():
                    return
                sender.send(
                    pb_utils.InferenceResponse([pb_utils.Tensor("letter", np.array([letter], object))])
                )
                time.sleep(0.005)
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            self.lock.release()

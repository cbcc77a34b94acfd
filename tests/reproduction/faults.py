"""A callback for --trainer.callbacks that stops a run as a user or a scheduler would."""

import os
import signal
import time

from lightning import Callback

VARIABLE = "TEST_STOP_AT_EPOCH"


class StopReproduce(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        print(f"Starting epoch {trainer.current_epoch}")
        if os.environ.get(VARIABLE) == str(trainer.current_epoch):
            os.kill(os.getppid(), signal.SIGTERM)  # only the test's own `reproduce` process has the variable
            time.sleep(600)

"""Running the real `fit` command in this process, with a callback that watches it."""

import contextlib
import io
import logging
import tempfile
from typing import ClassVar

from lightning import Callback

from placerec.cli import main


class Watcher(Callback):
    """A callback that can be found again after the command has made it."""

    latest: ClassVar["Watcher"]

    def __init__(self):
        Watcher.latest = self


def fit(watcher, *options):
    """Train under a subclass of `Watcher`, and return its instance. No run is kept."""
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as runs, contextlib.redirect_stdout(io.StringIO()):
        quiet = "--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false"
        watched = f"--trainer.callbacks+={watcher.__module__}.{watcher.__name__}"
        main(["fit", *map(str, options), *quiet, watched, f"--trainer.default_root_dir={runs}"])
    return Watcher.latest

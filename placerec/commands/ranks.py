"""Keeping a job's ranks together: they learn what rank 0 has chosen, and when one fails, all end.

They talk through the key-value store that torch.distributed meets in. Unlike a collective, it can be used before the
process group exists, and from a second thread while the first waits for a rank that will never come.
"""

import json
import logging
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn, Self

from placerec.commands.launchers import external_launch
from placerec.errors import ConfigError, PlacerecError

if TYPE_CHECKING:
    from lightning import Trainer
    from torch.distributed import Store

# Set for the ranks that Lightning starts from rank 0: that process's id.
_PARENT_VARIABLE = "PLACEREC_RANK_0"
# Seconds: between looks at the store, for the ranks to start, and for them to leave after a success or a failure.
_POLL, _TO_JOIN, _TO_FINISH, _TO_LEAVE = 0.1, 600, 60, 10
_LOST = "Lost contact with another rank. It may have been killed, as for lack of memory: see its node's log."
_SIGNS_OF_LOSS = "gloo/transport", "by peer", "Broken pipe"  # gloo raises a plain RuntimeError


class Ranks:
    """This process's part in a job, as a context. With one rank it does nothing."""

    def __init__(self) -> None:
        self.launch = external_launch()
        self.on_abort: Callable[[], None] = lambda: None  # a rank that is blocked cannot unwind its stack
        self._parent = int(os.environ.get(_PARENT_VARIABLE, 0))
        self._rank = (
            self.launch.cluster.global_rank() if self.launch else self._parent and int(os.environ["LOCAL_RANK"])
        )
        self._count = self.launch.cluster.world_size() if self.launch else 1
        self._store: Store | None = None
        self._trainer: Trainer | None = None
        self._over, self._ending = threading.Event(), threading.Lock()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    @property
    def is_first(self) -> bool:
        return self._rank == 0

    def __enter__(self) -> Self:
        logging.getLogger("placerec").setLevel(logging.INFO if self.is_first else logging.WARNING)
        if self._parent:
            self._watcher.start()  # first, since rank 0 may be killed while this rank imports torch
            self._connect(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), serves=False)
        elif self.launch and self._count > 1:
            cluster, agent_serves = self.launch.cluster, os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
            self._connect(cluster.main_address, cluster.main_port, serves=self.is_first and not agent_serves)
            self._watcher.start()
            self._add("joined")
            if not self._await(lambda: self._add("joined", 0) == self._count, _TO_JOIN):
                self._fail(ConfigError(f"Not all {self._count} ranks have started. Start them with srun or torchrun."))
        return self

    def send(self, choices: dict[str, Any], trainer: "Trainer | None" = None) -> None:
        """Rank 0's choices, to ranks that are waiting or that `trainer` is about to start."""
        if trainer and trainer.world_size > 1 and not self.launch:
            cluster = trainer.strategy.cluster_environment  # type: ignore[attr-defined]
            os.environ[_PARENT_VARIABLE], self._count, self._trainer = str(os.getpid()), trainer.world_size, trainer
            self._connect(cluster.main_address, cluster.main_port, serves=True)
            self._watcher.start()
        if self._store is not None:
            self._store.set("choices", json.dumps(choices, default=str))

    def receive(self) -> dict[str, Any]:
        assert self._store is not None
        self._await(lambda: self._has("choices"))
        return json.loads(self._store.get("choices"))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._store is None:
            return
        import torch.distributed

        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self._fail(error)
        if self.is_first:
            self._add("succeeded")
            self._wait_for_the_others(_TO_FINISH)
        else:
            self._await(lambda: self._has("succeeded"))
        self._over.set()
        self._watcher.join()
        if not self.is_first:
            self._add("left")
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()  # ends gloo's threads, which can abort an exiting interpreter
        for child in self._children():
            child.wait()
        os.environ.pop(_PARENT_VARIABLE, None)

    def _connect(self, address: str, port: int, serves: bool) -> None:
        from torch.distributed import DistError, PrefixStore, TCPStore

        try:
            timeout = timedelta(seconds=_TO_JOIN)
            store = TCPStore(address, port, None, serves, timeout, wait_for_workers=False, multi_tenant=True)
        except DistError as error:
            raise ConfigError(
                f"{address}:{port}: the ranks cannot meet there ({str(error).splitlines()[0]}). Set MASTER_ADDR to "
                "the first node, and MASTER_PORT to a port that is free on it."
            ) from error
        # torchrun's store outlives a command, and a rank that it restarts must not see the last one's keys.
        self._store = PrefixStore(f"placerec/{store.add(f'placerec/starts/{self._rank}', 1)}", store)

    def _add(self, counter: str, amount: int = 1) -> int:
        assert self._store is not None
        return self._store.add(counter, amount)

    def _has(self, key: str) -> bool:
        return self._store is not None and self._store.check([key])

    def _await(self, condition: Callable[[], bool], seconds: float = math.inf) -> bool:
        try:
            return _wait_until(condition, seconds)
        except RuntimeError as error:  # the store has gone with rank 0
            self._fail(error)

    def _watch(self) -> None:
        self._await(lambda: self._over.is_set() or self._is_orphan() or self._has("reported"))
        if not self._over.is_set():
            self._fail(None)

    def _is_orphan(self) -> bool:
        return self._parent not in (0, os.getppid())

    def _fail(self, error: BaseException | None) -> NoReturn:
        """Only the first rank to fail says why: the others' errors are the same, or follow from it."""
        self._ending.acquire()  # never released, so the other thread stops here
        try:
            if self._is_orphan():
                os._exit(1)
            try:
                if error is not None and self._add("failures") == 1:
                    _report(error, self._rank)
                    self._add("reported")
                _wait_until(lambda: self._has("reported"), _TO_LEAVE)  # a launcher kills all once one has left
                if not self.is_first:
                    self._add("left")
            except RuntimeError:
                if not self._parent:
                    print(f"error: {_LOST}", file=sys.stderr, flush=True)
            if self._parent:  # rank 0 ends it; if it left first, Lightning would kill rank 0 as that tidies up
                _wait_until(self._is_orphan, _TO_LEAVE)
            for child in self._children():
                child.send_signal(signal.SIGKILL)
            self.on_abort()
            if self.is_first and self.launch:
                self._wait_for_the_others(_TO_LEAVE)
        finally:
            os._exit(1)

    def _wait_for_the_others(self, seconds: float) -> None:
        """The store ends with rank 0."""
        with suppress(RuntimeError):
            _wait_until(lambda: self._add("left", 0) == self._count - 1, seconds)

    def _children(self) -> list[Any]:
        return getattr(self._trainer and self._trainer.strategy.launcher, "procs", [])


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL)
    return met


def _report(error: BaseException, rank: int) -> None:
    if isinstance(error, PlacerecError | OSError):
        print(f"error: {f'on rank {rank}: ' if rank else ''}{error}", file=sys.stderr)
    elif isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS_OF_LOSS):
        print(f"error: {_LOST}", file=sys.stderr)
    elif isinstance(error, Exception):
        print(f"Rank {rank} failed:\n{''.join(traceback.format_exception(error))}", end="", file=sys.stderr)
    sys.stderr.flush()

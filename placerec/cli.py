"""The command line. It imports a command's module, and so torch, only when that command runs."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from placerec.commands.flags import EXPERIMENT_COMMANDS, FlagFormatter, with_flags
from placerec.errors import PlacerecError
from placerec.installation import explaining_missing_packages, require_installed
from placerec.read_only import make_room_for_matplotlib

_INTERRUPTED, _CLOSED_PIPE = 130, 141  # the statuses that a shell gives a program stopped by SIGINT and SIGPIPE

# Command: its module in `placerec.commands`, and what it does.
_COMMANDS = {
    "fit": ("experiment", "Train a method: fit --config CONFIG [--data.root DIR]."),
    "validate": ("experiment", "Score a checkpoint on the validation sets."),
    "test": ("experiment", "Score a checkpoint on the test sets; alone, the newest run's best."),
    "predict": ("experiment", "Save the descriptor of every test frame."),
    "compare": ("compare", "Put runs side by side in one table, with seeds as mean and deviation."),
    "reproduce": ("reproduce", "Run the papers' tables on the datasets in a folder, and print ours beside theirs."),
    "map": ("map", "Build a map from a drive or a merged cloud, or add a drive to one."),
    "locate": ("locate", "Find scans in a map: a pose, or an unknown place."),
    "track": ("track", "Follow a drive through a map: a pose at every scan."),
    "ros": ("ros", "Track a robot in a map, as a ROS 2 node."),
    "loops": ("loops", "Find a drive's loop closures, and correct its drift with them."),
    "view": ("view", "Show a map in 3D, or as a picture from above."),
    "info": ("info", "Say what a map or a checkpoint holds."),
    "export": ("export", "Write a map's cloud, poses or Nav2 grid, or a model as an ONNX file."),
    "check": ("check", "Say what a dataset or drive holds and what is wrong with it."),
    "simulate": ("simulate", "Write a synthetic dataset in a real dataset's layout."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. An expected failure exits with status 1 and one message."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser("placerec", description="LiDAR place recognition.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, description) in _COMMANDS.items():
        commands.add_parser(name, help=description)
    command = parser.parse_args(arguments[:1]).command

    log = logging.getLogger("placerec")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.handlers[0].setFormatter(FlagFormatter(command))
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.WARNING)
    make_room_for_matplotlib()
    try:
        with _quiet_ctrl_c(), explaining_missing_packages():
            if command in (*EXPERIMENT_COMMANDS, "reproduce"):  # They would first complain of missing configs and runs.
                require_installed("lightning")
            import_module(f"placerec.commands.{_COMMANDS[command][0]}").main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        sys.exit(_CLOSED_PIPE)
    except PlacerecError as error:
        sys.exit(f"error: {with_flags(str(error), command)}")
    except OSError as error:  # a full disk or a folder that may not be written
        sys.exit(f"error: {error}. Check the path, its permissions and the free space.")


@contextmanager
def _quiet_ctrl_c() -> Iterator[None]:
    """Libraries turn Ctrl-C into other errors: numba into a SystemError, and Lightning into an exit with status 1."""
    try:
        yield
    except BaseException as error:
        causes = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:  # They may loop.
            causes.append(cause)
        if not any(isinstance(each, KeyboardInterrupt) for each in causes):
            raise
        sys.exit(_INTERRUPTED)

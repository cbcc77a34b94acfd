"""Timing contenders side by side, with their peak memory. Memory is read from Linux's /proc."""

import re
import statistics
import subprocess
import sys
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

MAIN = Path(__file__).parents[1] / "main.py"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # a command's peak, or how far a function raised this process's memory


class Command:
    """A contender that is a process of its own, timed from start to exit."""

    def __init__(self, *arguments, program=(sys.executable, MAIN), cwd=None):
        self.arguments, self.cwd = [str(part) for part in (*program, *arguments)], cwd

    def __call__(self):
        # A child inherits its parent's peak memory, so a small process stands between this one and the command.
        go_between = [sys.executable, "-S", Path(__file__).with_name("measured_process.py"), *self.arguments]
        finished = subprocess.run(go_between, cwd=self.cwd, capture_output=True, text=True)
        if finished.returncode:
            raise RuntimeError(f"{' '.join(self.arguments)} failed:\n{finished.stderr}")
        self.seconds, self.megabytes = map(float, finished.stdout.split())


def for_each(ways, inputs):
    """Functions of one input as contenders that take all the inputs in turn, and keep no result."""
    return {name: lambda way=way: deque(map(way, inputs), maxlen=0) for name, way in ways.items()}


def resident_megabytes(field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def cost_of(function):
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, start = resident_megabytes(), time.perf_counter()
    function()
    if isinstance(function, Command):
        return Cost(function.seconds, function.megabytes)
    return Cost(time.perf_counter() - start, resident_megabytes("VmHWM") - before)


def measure(contenders, rounds=7, warm_up=True):
    """Each function's median time and highest memory. They take turns, so that a busy spell hits all alike."""
    costs = {name: [] for name in contenders}
    for _ in range(rounds + warm_up):
        for name, function in contenders.items():
            time.sleep(0.2)  # lets the previous runtime's threads stop spinning
            costs[name].append(cost_of(function))
    return {
        name: Cost(statistics.median(cost.seconds for cost in each[warm_up:]), max(cost.megabytes for cost in each))
        for name, each in costs.items()
    }


def print_table(title, costs, items=1, unit="call"):
    """Milliseconds an item, each contender's speed against the first, and its memory."""
    print(f"\n{title}")
    baseline = next(iter(costs.values())).seconds
    for name, cost in costs.items():
        each, speed = 1000 * cost.seconds / items, baseline / cost.seconds
        print(f"  {name:<52}{each:10.3f} ms a {unit}{speed:8.2f}x{cost.megabytes:8.0f} MB", flush=True)


def compare(title, contenders, items=1, unit="call", rounds=7, warm_up=True):
    """Measure and print. The first contender is the baseline."""
    costs = measure(contenders, rounds, warm_up)
    print_table(title, costs, items, unit)
    return costs

"""Timing contenders side by side, with their peak memory. Memory is read from Linux's /proc."""

import os
import re
import statistics
import subprocess
import sys
import time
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
        process = subprocess.Popen(self.arguments, cwd=self.cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        errors = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise RuntimeError(f"{' '.join(self.arguments)} failed:\n{errors}")
        self.megabytes = usage.ru_maxrss * 1024 / 1e6


def resident_megabytes(field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def cost_of(function):
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, start = resident_megabytes(), time.perf_counter()
    function()
    seconds = time.perf_counter() - start
    return Cost(seconds, function.megabytes if isinstance(function, Command) else resident_megabytes("VmHWM") - before)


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
        print(f"  {name:<52}{each:10.3f} ms a {unit}{speed:8.1f}x{cost.megabytes:8.0f} MB", flush=True)


def compare(title, contenders, items=1, unit="call", rounds=7, warm_up=True):
    """Measure and print. The first contender is the baseline."""
    costs = measure(contenders, rounds, warm_up)
    print_table(title, costs, items, unit)
    return costs

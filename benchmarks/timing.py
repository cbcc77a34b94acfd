"""Timing contenders side by side."""

import statistics
import time


def median_seconds(contenders, rounds=7):
    """Each function's median time. They take turns, so that a busy spell on the machine hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            time.sleep(0.2)  # lets the previous runtime's threads stop spinning
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}  # the first round warms up


def print_table(title, seconds, items, unit):
    """Milliseconds an item, and each contender's speed against the first."""
    print(f"\n{title}")
    baseline = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"  {name:<48}{1000 * value / items:9.3f} ms a {unit}{baseline / value:8.1f}x")

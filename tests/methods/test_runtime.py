import subprocess
import sys


def test_a_signal_is_survived_after_models_are_discarded_in_the_order_they_were_made():
    code = """
import signal, torch
from placerec.nn.runtime import fast_runner

first, second = (fast_runner(torch.nn.Linear(8, 8), torch.ones(1, 8).numpy()) for _ in range(2))
del first
del second
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout.strip() == b"handled"

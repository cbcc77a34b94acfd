"""Runs side by side in one table. Only its page of curves imports torch."""

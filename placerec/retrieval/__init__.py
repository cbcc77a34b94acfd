"""Protocols, search and metrics."""

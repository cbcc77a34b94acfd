"""Scan and pose files to arrays."""

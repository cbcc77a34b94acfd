"""Projections, overlap and rigid transforms."""

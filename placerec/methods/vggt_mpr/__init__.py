"""VGGT-MPR (Xu et al., 2026): camera and LiDAR retrieval on a frozen geometry engine, with re-ranking by tracking."""

from placerec.methods.vggt_mpr.method import VggtMpr

__all__ = ["VggtMpr"]

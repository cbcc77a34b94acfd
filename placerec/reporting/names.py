"""Metrics' keys in words."""

import re

_METRICS = {
    "f1_max": "F1 max",
    "auc": "AUC",
    "f1_max_official": "F1 max, official",
    "auc_official": "AUC, official",
    "pose_success": "Pose success",
    "translation_error": "Median error (m)",
    "rotation_error": "Median error (°)",
}


def metric_name(key: str) -> str:
    """`00/recall@1_reranked` as `00: Recall@1, re-ranked`."""
    evaluation_set, _, metric = key.rpartition("/")
    metric, _, radius = metric.partition("_within_")
    name = _METRICS.get(metric) or re.sub("_reranked$", ", re-ranked", metric.capitalize())
    name += f" within {radius.removesuffix('m')} m" if radius else ""
    return f"{evaluation_set}: {name}" if evaluation_set else name

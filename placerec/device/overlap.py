"""Overlaps of one reference scan with many queries at once, as `placerec.geometry.overlap` has them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from placerec.device.projection import range_images
from placerec.geometry.overlap import Denominator, ScanOverlaps

_POINTS_AT_ONCE = 2**23  # about 0.5 GB of intermediates


def overlaps(query_images: Tensor, reference_images: Tensor, tolerance: float, denominator: Denominator) -> Tensor:
    """Two batches of B×H×W range images to B float64 shares of agreeing pixels."""
    in_query, in_reference = query_images > 0, reference_images > 0
    agreeing = in_query & in_reference & ((query_images - reference_images).abs() < tolerance)
    valid = in_query.sum(dim=(1, 2))
    if denominator == "smaller":
        valid = valid.minimum(in_reference.sum(dim=(1, 2)))
    return agreeing.sum(dim=(1, 2)).double() / valid.clamp(min=1)


@dataclass(frozen=True)
class DeviceOverlaps(ScanOverlaps):
    """Threads may share it. They take turns on the device, which bounds its memory, while the others read scans."""

    device: str
    _turn: Lock = field(default_factory=Lock)

    def query_image(self, scan: np.ndarray) -> Tensor:
        # Made on the host: unmoved, a sensor's points can all lie on pixel borders, where rounding decides.
        return self._upload(self.projection(scan))

    def __call__(self, query_images: Sequence[Tensor], scan: np.ndarray, T_query_scan: np.ndarray) -> np.ndarray:
        step, shares = max(1, _POINTS_AT_ONCE // len(scan)), []
        with self._turn:
            points, poses = self._upload(scan)[None], self._upload(T_query_scan)
            for start in range(0, len(poses), step):
                queries = torch.stack(list(query_images[start : start + step]))
                seen = range_images(points, self.projection, poses[start : start + step])
                shares.append(overlaps(queries, seen, self.tolerance, self.denominator))
            return torch.cat(shares).cpu().numpy()

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(self.device)

"""A frame as VGGT-MPR reads it: each camera's image, with the scan drawn into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from placerec.datasets.drive import Drive, Frame
from placerec.errors import ConfigError, DataError
from placerec.methods.preprocessing import Preprocessor, UnusableFrame
from placerec.methods.vggt_mpr.depth import RETURN, DepthView, returns_of, sparse_depth
from placerec.nn.dinov2 import PATCH

_MAX_SIDE, _MAX_CAMERAS = 1036, 16  # These bound the memory that a checkpoint's settings can ask for.


@dataclass(frozen=True)
class ImageSettings:
    """The cameras, and the size to which their images are scaled and centrally cropped.

    Attributes:
        cameras: Their names in the dataset. Re-ranking tracks from the first. Empty: those of the checkpoint.
        height: Pixels, a multiple of 14.
        width: Pixels, a multiple of 14. VGGT was trained on 518.
    """

    cameras: Sequence[str] = ()
    height: int = 294
    width: int = 518

    def __post_init__(self) -> None:
        if any(side % PATCH or not 0 < side <= _MAX_SIDE for side in (self.height, self.width)):
            raise ConfigError(f"Image sides must be multiples of {PATCH} up to {_MAX_SIDE}, not {self}.")
        if len(self.cameras) > _MAX_CAMERAS:
            raise ConfigError(f"At most {_MAX_CAMERAS} cameras can be used, not {len(self.cameras)}.")

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


@dataclass(frozen=True)
class ViewPreprocessor(Preprocessor):
    """A frame to bytes that `unpacked` reads: cameras×H×W×3 RGB, and then the `RETURN`s of cameras×H×W sparse depth.

    As floats with a channel for depth, a batch would be five times as large, and copying it would be most of the work.

    A camera without an image is replaced by a copy of another. The network pools over views, so that does little harm.
    """

    images: ImageSettings
    needs_returns: bool  # A model without the camera branch cannot use a frame that has no LiDAR point in view.

    cacheable = False  # The resized images are cached instead, which all weathers and augmentations share.
    padding = 0  # It reads as returns of depth 0, which `unpacked` drops.

    def __call__(self, frame: Frame) -> np.ndarray:
        views = self.views(frame)
        slots = list(islice(cycle(views), len(self.images.cameras)))
        returns = [returns_of(view.depth) for view in slots]
        if self.needs_returns and not any(map(len, returns)):
            raise UnusableFrame("has no point in view of a camera")
        for slot, each in enumerate(returns):
            each["pixel"] += slot * self._area
        return np.concatenate([*(view.image.ravel() for view in slots), *(each.view(np.uint8) for each in returns)])

    def blank(self) -> np.ndarray:
        return np.zeros(3 * self._area * len(self.images.cameras), np.uint8)

    def unpacked(self, inputs: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The H×W×3 images, which are not copied, and the (M,) returns of all views of a batch, frame by frame."""
        cameras, images, returns = len(self.images.cameras), list[np.ndarray](), []
        for row in inputs:
            colours, rest = np.split(row, [3 * self._area * cameras])
            images.extend(colours.reshape(cameras, *self.images.size, 3))
            known = rest.view(RETURN).compress(rest.view(RETURN)["depth"] > 0)
            starts = np.searchsorted(known["pixel"], self._area * np.arange(1, cameras))
            known["pixel"] %= self._area
            returns += np.split(known, starts)
        return images, returns

    def pictures(self, inputs: np.ndarray) -> np.ndarray:
        views = zip(*self.unpacked(inputs), strict=True)
        planes = [np.dstack([image, sparse_depth(returns, self.images.size)]) for image, returns in views]
        return np.reshape(planes, (len(inputs), -1, *self.images.size, 4))

    @property
    def _area(self) -> int:
        return self.images.height * self.images.width

    def views(self, frame: Frame) -> list[DepthView]:
        """Those of the model's cameras that have an image, in the model's order."""
        present = {camera.name: camera for camera in frame.cameras()}
        cameras = [present[name] for name in self.images.cameras if name in present]
        if not cameras:
            others = f" (only of {', '.join(present)})" if present else ""
            raise UnusableFrame(f"has no image of {', '.join(self.images.cameras)}{others}")
        return [DepthView.of(camera, frame.points, self.images.height, self.images.width) for camera in cameras]

    def require_images(self, drive: Drive) -> None:
        """Refuse a drive in which some camera of the model has no image at all."""
        wanted, seen = set(self.images.cameras), set[str]()
        for row in drive.rows.tolist():
            seen |= {camera.name for camera in drive.source.cameras(row)}
            if wanted <= seen:
                return
        if not seen:
            raise DataError(
                f"{drive.name}: has no camera images, and VGGT-MPR needs them. Add the dataset's images and "
                "calibration, or use a LiDAR method such as overlap_transformer."
            )
        raise DataError(
            f"{drive.name}: has no images of {', '.join(sorted(wanted - seen))}. Add them, or name those that it has: "
            f"`images.cameras='[{', '.join(sorted(seen))}]'`."
        )

"""Image files to arrays."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from placerec.cache import Entry, is_own, record
from placerec.io.broken import BrokenFile


def read_image(path: Path) -> np.ndarray:
    """H×W×3 uint8 RGB."""
    from PIL import Image  # The small install lacks it.

    try:
        with Image.open(path) as image:
            return np.array(image.convert("RGB"))
    except Exception as error:  # Pillow's decoders raise exceptions of many types on damaged bytes.
        raise BrokenFile(f"{path}: cannot be read as an image ({error}). Copy or download it again.") from error


@dataclass(frozen=True)
class ImageFile:
    """A camera's `image` that follows from files alone, so that its resized copies can be cached."""

    path: Path

    def __call__(self) -> np.ndarray:
        return read_image(self.path)

    def cache_key(self) -> list[object]:
        """The file's content, and not its name or time. Hashing it takes a hundredth of the time that decoding does."""
        return [hashlib.sha256(self.path.read_bytes()).hexdigest()]


class Resized(NamedTuple):
    """The largest central part of an image that has some shape, resized to it."""

    pixels: np.ndarray  # H×W×3 uint8 RGB
    from_original: np.ndarray  # 3×3; it maps the original's homogeneous (u, v) to this image's


def resized(image: Callable[[], np.ndarray], height: int, width: int) -> Resized:
    """Only an `ImageFile` of placerec's own is cached. Any other function could return anything."""
    if not (isinstance(image, ImageFile) and is_own(type(image))) or not (key := _key_of(image)):
        return _resize(image(), height, width)
    from PIL import __version__ as decoder

    entry = Entry("images", [type(image), *key, decoder, height, width], module=type(image).__module__)
    if (stored := entry.read()) is not None:
        return Resized(stored["pixels"], stored["from_original"])
    made = _resize(image(), height, width)
    if _key_of(image) == key:  # Otherwise the file was replaced meanwhile, and either version may have been decoded.
        entry.write(record(**made._asdict()))
    return made


def _key_of(image: ImageFile) -> list[object] | None:
    try:
        return image.cache_key()
    except OSError:  # Decoding will report the file.
        return None


def _resize(original: np.ndarray, height: int, width: int) -> Resized:
    from PIL import Image

    image = Image.fromarray(original)
    scale = max(width / image.width, height / image.height)
    left, top = max(0, (image.width - width / scale) / 2), max(0, (image.height - height / scale) / 2)
    image = image.resize((width, height), Image.Resampling.BICUBIC, (left, top, image.width - left, image.height - top))
    shift = (0.5 - np.array([left, top])) * scale - 0.5  # Whole coordinates are the centres of pixels.
    return Resized(np.array(image), np.array([[scale, 0, shift[0]], [0, scale, shift[1]], [0, 0, 1]]))

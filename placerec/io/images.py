"""Image files to arrays."""

from pathlib import Path

import numpy as np
from PIL import Image

from placerec.errors import DataError


def read_image(path: Path) -> np.ndarray:
    """H×W×3 uint8 RGB."""
    try:
        with Image.open(path) as image:
            return np.array(image.convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        raise DataError(f"{path}: cannot be read as an image ({error}). Copy or download it again.") from error

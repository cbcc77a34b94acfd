"""Image files to arrays."""

from pathlib import Path

import numpy as np

from placerec.io.broken import BrokenFile


def read_image(path: Path) -> np.ndarray:
    """H×W×3 uint8 RGB."""
    from PIL import Image  # The small install lacks it.

    try:
        with Image.open(path) as image:
            return np.array(image.convert("RGB"))
    except Exception as error:  # Pillow's decoders raise exceptions of many types on damaged bytes.
        raise BrokenFile(f"{path}: cannot be read as an image ({error}). Copy or download it again.") from error

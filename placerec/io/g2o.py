"""The vertices of a pose graph in g2o's text form."""

from pathlib import Path

import numpy as np

from placerec.errors import DataError
from placerec.io.tables import labelled_rows, open_text

_VERTEX_WIDTHS = {"VERTEX_SE3:QUAT": 7, "VERTEX_SE2": 3}  # x y z qx qy qz qw, and x y yaw
_GTSAM_INDICES = 2**56  # GTSAM keeps a symbol's letter in the top byte of its key.


def is_g2o(path: Path) -> bool:
    with open_text(path) as file:
        return path.suffix.lower() == ".g2o" or file.read(7) == "VERTEX_"


def read_vertices(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The (N,) rising ids of the poses and their N×7 x y z qx qy qz qw. Edges and landmarks are left out."""
    vertices: dict[int, list[float]] = {}
    for line_number, kind, cells in labelled_rows(path, "|".join(_VERTEX_WIDTHS)):
        try:
            number, values = int(cells[0]) % _GTSAM_INDICES, np.array(cells[1:], float).reshape(_VERTEX_WIDTHS[kind])
        except (ValueError, IndexError) as error:
            raise DataError(
                f"{path}, line {line_number}: {kind} needs an id and {_VERTEX_WIDTHS[kind]} numbers. Save it again."
            ) from error
        if number in vertices:
            raise DataError(f"{path}, line {line_number}: a second vertex {number}. Give the graph of one drive.")
        if kind == "VERTEX_SE2":
            values = np.array([*values[:2], 0, 0, 0, np.sin(values[2] / 2), np.cos(values[2] / 2)])
        vertices[number] = values.tolist()
    if not vertices:
        raise DataError(f"{path}: has no {' or '.join(_VERTEX_WIDTHS)} lines. Give a UTF-8 graph with its poses.")
    numbers = sorted(vertices)
    return np.array(numbers), np.array([vertices[number] for number in numbers])

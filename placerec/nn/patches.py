"""Choosing the patches of a BEV that are worth encoding."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from placerec.nn.dinov2 import PATCH


def sector_shape(side: int, views: int) -> tuple[int, int]:
    """Rows and columns of a view's top left sector, in a grid of side×side patches.

    The 2 or 4 views are equal turns of one image, so their sectors cover it between them.
    """
    half = (side + 1) // 2
    return half, half if views == 4 else side


def fullest_patches(images: Tensor, views: int, count: int) -> Tensor:
    """B×3×S×S in 0-1 to B×`count` indices, row by row in the whole grid, of the fullest patches of each sector.

    Of equally full patches, such as empty ones, those nearer to the sensor come first.
    """
    side = images.shape[-1] // PATCH
    rows, columns = sector_shape(side, views)
    sector = images[:, :, : rows * PATCH, : columns * PATCH].sum(dim=1, keepdim=True)
    fullness = (avg_pool2d(sector, PATCH).flatten(1) * (255 * PATCH**2)).round().long()
    row, column = torch.arange(rows, device=images.device)[:, None], torch.arange(columns, device=images.device)
    index = (row * side + column).flatten()
    squared_range = ((2 * row + 1 - side) ** 2 + (2 * column + 1 - side) ** 2).flatten()  # below 2·side²
    # No two ranks are equal, since each device and runtime breaks ties in its own way.
    rank = (fullness * (2 * side**2) - squared_range) * side**2 - index
    return index[rank.topk(count, dim=1).indices]


def rows_at(table: Tensor, patches: Tensor | None) -> Tensor:
    """The B×K×C rows of an N×C table that has one for each patch of the grid. Without `patches`, the table."""
    return table if patches is None else table[patches]

"""Telling whether a headerless .bin file really holds four floats a point."""

import numpy as np

_WINDOWS, _WINDOW_POINTS = 8, 48
_MIN_POINTS = 32  # fewer show no rhythm
_WIDTHS = (3, 4, 5, 6, 7, 9, 10, 11)
_LARGEST_COORDINATE = 2e7  # metres; past any map projection


def other_layout(points: np.ndarray) -> str | None:
    """What N×4 float32 values seem to be instead of points, or None if nothing speaks against them."""
    if not len(points):
        return None
    length = min(_WINDOW_POINTS, len(points) // 2 * 2 or 1)
    starts = np.arange(_WINDOWS) * (len(points) - length) // (_WINDOWS - 1) // 2 * 2
    windows = points[starts[:, None] + np.arange(length)]
    windows[~np.isfinite(windows)] = 0

    # Integers and the low halves of doubles read as enormous floats; round doubles have low halves of zero.
    is_enormous = np.abs(windows[..., :3]) > _LARGEST_COORDINATE
    if is_enormous.mean() > 0.02 or (len(points) > 1 and windows[..., 1].any() and not windows[..., ::2].any()):
        return "integers, float64 or big-endian numbers"
    if len(points) < _MIN_POINTS:
        return None

    # Eight floats keep the rhythm of four, but every second "point" is made of counts and padding.
    first, second = windows[:, ::2, :3], windows[:, 1::2, :3]
    if (first < 0).mean() > 0.15 and (second >= 0).all() and second.any(axis=2).mean() > 0.5:
        return "8 floats a point"

    # A value is most like those of its own field, which lie one whole point away, in any order of points.
    values = np.arcsinh(windows.reshape(_WINDOWS, -1))
    change = {width: np.abs(values[:, width:] - values[:, :-width]).sum() / values[:, width:].size for width in _WIDTHS}
    width = min(_WIDTHS, key=change.__getitem__)
    has_signed_intensity = 0.05 < (windows[..., 3] < 0).mean() < 0.95  # suspect in itself, so a near tie suffices
    if change[width] >= (0.99 if has_signed_intensity else 0.85) * change[4]:
        return None
    fits = [part for part in _WIDTHS if width % part == 0 and 2 * change[part] < change[width] + change[4]]
    return f"{fits[0]} floats a point"

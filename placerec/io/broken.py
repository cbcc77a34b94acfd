"""Telling one frame's broken file from the failures that concern a whole dataset, and how many a run may pass over."""

from placerec.errors import DataError

_ALWAYS_ALLOWED, _ALLOWED_SHARE = 5, 0.01


class BrokenFile(DataError):
    """A frame's scan or image is truncated, corrupt or gone. A long run goes on without that frame."""


def require_few_broken(reasons: list[str], frames: int, kind: str) -> None:
    """Refuse to go on when too many of a set's frames, each with one of the `reasons`, are broken."""
    allowed = max(_ALWAYS_ALLOWED, int(_ALLOWED_SHARE * frames))
    if len(reasons) > allowed:
        raise DataError(
            f"More than {allowed} of the {frames} {kind} frames have a broken file, which is past the limit "
            f"({_ALWAYS_ALLOWED} frames or {_ALLOWED_SHARE:.0%}). Check the disk and the download. "
            f"One of them is {min(reasons)}"
        )

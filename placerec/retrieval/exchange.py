"""Files for other code: a protocol's frames and truth go out, and descriptors for those frames come back."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol as Interface

import numpy as np
from PIL import Image
from tqdm import tqdm

from placerec.datasets.drive import DerivedSource, Drive
from placerec.datasets.pooled import parts_of
from placerec.errors import ConfigError, DataError
from placerec.files import replacing, reporting_failure, writing
from placerec.io.broken import BrokenFile
from placerec.retrieval.protocol import Protocol
from placerec.retrieval.splits import AUGMENTED

PROTOCOL_FILE = "protocol.npz"
_POSE_TOLERANCE = 1e-3  # It allows for poses that were rounded, and is relative for coordinates in UTM.


class Frames(Interface):
    """A datamodule that has been set up."""

    protocols: list[Protocol]

    @property
    def evaluation_frames(self) -> Sequence[tuple[Drive, int]]: ...
    def evaluation_rows(self, drive: Drive) -> np.ndarray: ...


def frame_arrays(data: Frames) -> dict[str, np.ndarray]:
    """Each frame's drive, name and pose. A scan that placerec has changed is of a drive such as `kitti/00@fog`."""
    frames = data.evaluation_frames
    drives = [drive.name for drive, _ in frames]
    for protocol in data.protocols:
        changes = [AUGMENTED] * protocol.name.startswith(AUGMENTED)
        changes += [protocol.weather] if protocol.weather and protocol.weather != "clear" else []
        for part in parts_of(protocol.queries):
            for row in data.evaluation_rows(part) if isinstance(part.source, DerivedSource) else ():
                drives[row] = "@".join([part.name, *changes])
    return {
        "drives": np.array(drives),
        "names": np.array([drive.names[index] for drive, index in frames]),
        "T_world_lidar": np.array([drive.T_world_lidar[index] for drive, index in frames]),
    }


def require_free(out: Path) -> None:
    if out.is_file() or any(out.glob("*")):
        raise ConfigError(f"{out}: already exists. Choose a new file or folder for --export.")


def export_protocol(data: Frames, out: Path) -> None:
    """Write the frames and the truth as an .npz file. Any other path becomes a folder that holds the scans too."""
    require_free(out)
    arrays = frame_arrays(data) | {"sets": np.array([protocol.name for protocol in data.protocols])}
    for protocol in data.protocols:
        of_set = {
            "database": data.evaluation_rows(protocol.database),
            "queries": data.evaluation_rows(protocol.queries),
            "searchable": protocol.searchable,
            "has_match": protocol.has_match,
            "matches": np.column_stack(protocol.truth.nonzero()),
        }
        arrays |= {f"{protocol.name}/{name}": array for name, array in of_set.items()}
    if out.suffix == ".npz":
        with writing(out) as scratch:
            np.savez_compressed(scratch, allow_pickle=False, **arrays)
        return
    with reporting_failure(out, "Free some space, or export an .npz file alone."), replacing(out.resolve()) as folder:
        (folder / "scans").mkdir(parents=True)
        frames = tqdm(data.evaluation_frames, "Exporting", unit="scan", delay=1)
        files = [_write_scan(folder, number, *frame) for number, frame in enumerate(frames)]
        np.savez_compressed(folder / PROTOCOL_FILE, allow_pickle=False, files=files, **arrays)


def _write_scan(folder: Path, number: int, drive: Drive, index: int) -> str:
    """The file's path within the folder, or nothing for a scan that is broken."""
    try:
        frame = drive[index]
    except BrokenFile:
        return ""
    name = f"scans/{number:06d}.{'bin' if frame.bev is None else 'png'}"
    if frame.bev is None:
        frame.points.astype("<f4").tofile(folder / name)
    else:
        Image.fromarray(frame.bev).save(folder / name)
    return name


@dataclass(frozen=True, eq=False)
class DescriptorFile:
    """Descriptors in the form that `predict` writes. Only `descriptors` and `names` must be there."""

    path: Path
    arrays: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: Path) -> "DescriptorFile":
        if not path.is_file():
            raise DataError(f"{path}: no such file. Pass an .npz file of descriptors, such as `predict` writes.")
        wanted = "descriptors", "names", "drives", "T_world_lidar", "method", "seed", "distance"
        try:
            with np.load(path, allow_pickle=False) as file:
                arrays = {key: file[key] for key in wanted if key in file}
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(
                f"{path}: not an .npz file of plain numbers and text. Write it with numpy.savez, without objects."
            ) from error
        if fault := _fault(arrays):
            raise DataError(f"{path}: {fault}. See `descriptors.npz` in docs/formats.md.")
        return cls(path, arrays)

    @property
    def method(self) -> str:
        return self.label("method") or self.path.stem

    @property
    def seed(self) -> int | None:
        return int(self.arrays["seed"]) if "seed" in self.arrays else None

    def label(self, key: str) -> str | None:
        return str(self.arrays[key].astype(str)) if key in self.arrays else None

    def descriptors_of(self, data: Frames) -> np.ndarray:
        """A float32 row for each of the evaluation frames. A row of NaN stands for a frame without a descriptor."""
        frames = frame_arrays(data)
        columns = [key for key in ("drives", "names") if key in self.arrays]
        given, needed = (
            list(zip(*(each[key].astype(str).tolist() for key in columns), strict=True))
            for each in (self.arrays, frames)
        )
        advice = "`test --export FILE.npz` lists the frames' `drives`, `names` and `T_world_lidar`."
        if "drives" not in columns and (
            len(set(needed)) < len(needed) or any("@" in each for each in frames["drives"])
        ):
            raise DataError(f"{self.path}: has no `drives`, and names alone do not tell these frames apart. {advice}")
        row_of = {key: row for row, key in enumerate(given)}
        if twice := [key for row, key in enumerate(given) if row_of[key] != row]:
            raise DataError(f"{self.path}: holds the frame {' '.join(twice[0])} twice. Keep one row for each frame.")
        if missing := [key for key in needed if key not in row_of]:
            raise DataError(
                f"{self.path}: lacks {len(missing)} of the {len(needed)} frames, such as {' '.join(missing[0])}. Its "
                f"own first frame is {' '.join(given[0])}. {advice} Give a row of NaN for a frame without a descriptor."
            )
        rows = [row_of[key] for key in needed]
        if (poses := self.arrays.get("T_world_lidar")) is not None:
            agree = np.isclose(poses[rows], frames["T_world_lidar"], 1e-6, _POSE_TOLERANCE).all(axis=(1, 2))
            if not agree.all():
                raise DataError(
                    f"{self.path}: the pose of {' '.join(needed[agree.argmin()])} is not the protocol's, so the "
                    "descriptors may be of other scans. Use the config that made them, or leave out `T_world_lidar`."
                )
        return self.arrays["descriptors"][rows].astype(np.float32)


def _fault(arrays: dict[str, np.ndarray]) -> str | None:
    if missing := [key for key in ("descriptors", "names") if key not in arrays]:
        return f"has no array `{missing[0]}`"
    descriptors = arrays["descriptors"]
    if descriptors.ndim != 2 or not descriptors.size or descriptors.dtype.kind not in "biuf":
        return f"`descriptors` must be N×D real numbers, not {descriptors.dtype} of shape {descriptors.shape}"
    count = len(descriptors)
    shapes = {"names": (count,), "drives": (count,), "T_world_lidar": (count, 4, 4)}
    for key, array in arrays.items():
        kinds = {"T_world_lidar": "iuf", "seed": "iu"}.get(key, "US")
        if key != "descriptors" and (array.shape != shapes.get(key, ()) or array.dtype.kind not in kinds):
            kind = {"iuf": "numbers", "iu": "an integer", "US": "text"}[kinds]
            return f"`{key}` must be {kind} of shape {shapes.get(key, ())}, not {array.dtype} of shape {array.shape}"
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.square(descriptors, dtype=np.float32).sum(axis=1) * np.float32(4)  # the largest distance
    if (bad := ~np.isfinite(squares) & ~np.isnan(descriptors).all(axis=1)).any():
        return f"row {bad.argmax()} of `descriptors` is infinite, too large for float32, or only partly NaN"
    return None

"""What the Python API does to one scan, from 16 beams and 3,000 points to 128 beams and 250,000, all simulated."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from pypcd4 import Encoding, PointCloud
from scan_context import ScanContextIndex, scan_context
from sizes import COLUMNS_BY_BEAMS, sensor_with, two_laps
from timing import compare, for_each

import placerec
from placerec.datasets.drive import Frame
from placerec.geometry.bev import BevProjection
from placerec.geometry.footprint import turn_invariants
from placerec.geometry.scene import OUTDOOR_VOXEL
from placerec.methods.overlap_transformer import ImageSettings, OverlapTransformer
from placerec.methods.preprocessing import as_points
from placerec.methods.training_free import footprint_of
from placerec.simulation.weather import apply_weather
from tests.support.plain import plain_bev, plain_describer, plain_range_image

SCANS, ROUNDS = 10, 5


def on_each(title, ways, inputs):
    compare(title, for_each(ways, inputs), len(inputs), "scan", ROUNDS)


def time_reading(size, scans, folder):
    for encoding in (Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        paths = [folder / f"{number}.pcd" for number in range(len(scans))]
        for scan, path in zip(scans, paths, strict=True):
            PointCloud.from_xyzi_points(scan).save(path, encoding)
        ways = {"pypcd4": lambda path: PointCloud.from_path(path).numpy(), "read_scan": placerec.read_scan}
        on_each(f"{size}: reading a {encoding.value} PCD", ways, paths)


def signature_invariants(points):
    footprint, _ = footprint_of(Frame(as_points(points)), OUTDOOR_VOXEL)
    return turn_invariants(footprint.signature[None])[0]


def time_describing(size, scans, sensor):
    model = OverlapTransformer(ImageSettings(values="whole_metres"))
    model.build(sensor)  # random weights take as long as trained ones
    projection, bev = model.preprocess.projection, BevProjection()
    plain = partial(plain_range_image, projection=projection)
    on_each(f"{size}: range image", {"plain: NumPy sort": plain, "RangeProjection": projection}, scans)
    on_each(f"{size}: BEV", {"plain: NumPy": partial(plain_bev, bev=bev), "BevProjection": bev}, scans)
    ways = {"plain OverlapTransformer": plain_describer(model), "describe": model.describe}
    ways["the spectrum's invariants alone, as a map's index has them"] = signature_invariants
    on_each(f"{size}: descriptor", ways | {"describe, training-free": placerec.load().describe}, scans)


def time_weather(size, scans):
    rng = np.random.default_rng(0)
    ways = {kind: partial(apply_weather, kind=kind, severity="heavy", rng=rng) for kind in ("fog", "rain", "snow")}
    on_each(f"{size}: weather", {"one random draw a point": lambda scan: rng.random(len(scan))} | ways, scans)


def time_locating(size, mapped, scans):
    built, index = placerec.Map(), ScanContextIndex([scan_context(points) for points, _ in mapped])
    ways = {"Scan Context: no geometry": lambda frame: scan_context(frame[0]), "Map.add": lambda f: built.add(*f)}
    on_each(f"{size}: adding a place", ways, mapped)
    built = placerec.Map()
    for frame in mapped:
        built.add(*frame)
    on_each(f"{size}: locating", {"Scan Context: no pose": index.best, "Map.locate": built.locate}, scans)
    print(f"  found: {sum(built.locate(scan).found for scan in scans)} of {len(scans)}, among {len(built)} places")


if __name__ == "__main__":
    for beams in COLUMNS_BY_BEAMS:
        frames = two_laps(beams, spacing=8.0)
        scans = [points for points, _ in frames[-SCANS:]]
        size = f"{beams} beams, {np.mean([len(scan) for scan in scans]):,.0f} points"
        with tempfile.TemporaryDirectory() as scratch:
            time_reading(size, scans, Path(scratch))
        time_describing(size, scans, sensor_with(beams))
        time_weather(size, scans)
        time_locating(size, frames[: len(frames) // 2], scans)

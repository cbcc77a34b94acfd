"""Maps of the synthetic city with real places mixed in, other scans of them, and the exact answer to each."""

import time
from itertools import count, islice

import numpy as np

from placerec import Map
from placerec.datasets import bev_images
from placerec.datasets.recording import read_recording
from placerec.geometry.footprint import Footprint, PlanarPose
from placerec.geometry.levelling import Z
from placerec.geometry.scene import OUTDOOR_VOXEL, Scene, ThinnedScan
from placerec.localization.registration import PreparedScan, prepare
from placerec.localization.storage.keys import as_signatures
from placerec.methods.training_free import footprint_of
from tests.support import city

SEED = 2  # the index's settings were chosen with seed 1 and KITTI 05
WHOLE_TOWNS, THINNING = 4, 10  # later towns store a tenth of their points, to spare the disk
QUERIES, QUERIED_TOWNS = 1000, 50


def real_drives(data, with_images):
    """Each drive's name, its places and its later frames that lie within 5 m of one."""
    splits = {"NCLT": (read_recording(data / "nclt_drive"), 440, 480)}
    if with_images:
        for name, last, first in ("00", 3000, 3200), ("06", 600, 800):
            splits[f"KITTI {name}"] = bev_images.read_drive(data / "kitti_bev", name, random_yaw=True), last, first
    for name, (drive, last, first) in splits.items():
        places, later = drive.select(slice(last)), drive.select(slice(first, None))
        distances = np.linalg.norm(places.positions[:, :2] - later.positions[:, None, :2], axis=2)
        yield name, places, later.select(distances.min(axis=1) < 5)


def build(path, size, data, model):
    """Write the map, and return the core-seconds that its index took."""
    built = Map(model, scratch=path.parent)

    def add(name, T_map_lidar, scene, descriptor):
        built.places.add(name, T_map_lidar, len(built.drives) - 1, scene, descriptor, path.parent)

    for number, (name, drive, _) in enumerate(real_drives(data, model is None) if data else ()):
        built.start_drive(name, [])
        for frame in drive:
            T_map_lidar = PlanarPose(0, -2000 * (number + 1), 0, 0).matrix() @ frame.T_world_lidar
            view = _view(frame)
            scene = view.scene if frame.bev is None else Scene(view.points[::THINNING], city.GROUND, Z, OUTDOOR_VOXEL)
            add(f"{name}/{frame.name}", T_map_lidar, scene, _describe(built, frame.points, view))
    for town in count():
        if len(built) == size:
            break
        built.start_drive(f"town {town}", [])
        for number, (ranges, T_map_lidar) in enumerate(islice(city.first_pass(SEED, town), size - len(built))):
            scene = Scene(city.upright_points(ranges), city.GROUND, Z, OUTDOOR_VOXEL)
            descriptor = _describe(built, model and city.whole_scan(ranges), PreparedScan(scene))
            if town >= WHOLE_TOWNS:
                scene = Scene(scene.upright[::THINNING], city.GROUND[::THINNING], Z, OUTDOOR_VOXEL)
            add(f"town {town}/{number:06d}", T_map_lidar, scene, descriptor)
    start = time.process_time()
    built.contents.update_index()
    seconds = time.process_time() - start
    built.save(path)
    return seconds


def revisits(opened, towns, total):
    """About `total` whole scans with their `T_map_lidar`, from second passes along mapped streets of some towns."""
    scans = (scan for town in towns for scan in city.second_pass(SEED, town, total // len(towns)))
    return [(points, T) for points, T in scans if len(opened.places.within(T[:2, 3], 7, [0, 1]))]


def town_count(opened):
    return sum(name.startswith("town") for name in opened.drives)


def query_sets(opened, data):
    """The descriptors of other scans, by where they come from."""
    towns = np.unique(np.linspace(0, town_count(opened) - 1, QUERIED_TOWNS, dtype=int)).tolist()
    views = [
        (p, PreparedScan(ThinnedScan.of(p, OUTDOOR_VOXEL).levelled())) for p, _ in revisits(opened, towns, QUERIES)
    ]
    sets = {"synthetic": views}
    for name, _, later in real_drives(data, opened.contents.model is None) if data else ():
        frames = later.select(slice(None, None, len(later) // 150 + 1))
        sets[name] = [(frame.points, _view(frame)) for frame in frames]
    return {name: np.array([_describe(opened, *each) for each in views]) for name, views in sets.items()}


def exact_best(opened, queries, known):
    """Each query's best row by exact search, all in one pass. A `known` good row spares most of the turns."""
    descriptors, score = opened.places.descriptors, opened.describer.similarities
    best, first = known.copy(), 0
    scores = np.array([score(descriptors[row][None], query)[0] for row, query in zip(known, queries, strict=True)])
    by_model = opened.contents.model is not None
    turned = None if by_model else np.ascontiguousarray(as_signatures(queries).conj().transpose(1, 2, 0))
    for block in descriptors.blocks():
        for part in np.array_split(block, 1 if by_model else len(block) // 32 + 1):
            # No turn does better than one that lines up every harmonic at once.
            bounds = part @ queries.T if by_model else np.abs(as_signatures(part).swapaxes(0, 1) @ turned).sum(axis=0)
            for query in np.flatnonzero(bounds.max(axis=0) > scores - 1e-5):
                if (exact := score(part, queries[query])).max() > scores[query]:
                    best[query], scores[query] = first + exact.argmax(), exact.max()
            first += len(part)
    return best


def _view(frame):
    return prepare(frame.points, OUTDOOR_VOXEL) if frame.bev is None else footprint_of(frame, OUTDOOR_VOXEL)[0]


def _describe(built, points, view):
    if isinstance(view, Footprint):  # a ready-made image, which `Map` does not take
        return view.signature.ravel().view(np.float32)
    return built.describer.describe(points, view)

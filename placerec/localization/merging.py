"""Adding drives to a map's pose graph, and taking them out again."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from placerec.errors import DataError
from placerec.geometry.scene import reach_of
from placerec.geometry.twists import to_twist
from placerec.geometry.voxels import lengths
from placerec.localization.consistency import consistent, contradicts_itself, cycles, likeliest_share, overlapping
from placerec.localization.drift import Drift
from placerec.localization.map import Map
from placerec.localization.pose_graph import EDGE, MATCH, STEP, misfits, optimise
from placerec.localization.query import Query
from placerec.localization.registration import PreparedScan
from placerec.localization.steps import Step
from placerec.localization.storage.map_file import MapContents
from placerec.localization.storage.places import Places
from placerec.localization.verification import Scope
from placerec.progress import with_progress

log = logging.getLogger(__name__)

_MAP_NOISE = np.diag(np.repeat([0.01, 0.15], 3) ** 2)  # a place's pose may be so far from its neighbours' (rad, m)


def merge_maps(map: Map, other: Map, name: str | None = None) -> None:
    """Add another map's drives. `name` takes the place of its first drive's name."""
    ours, theirs = (each.contents.model and each.contents.model.sha256 for each in (map, other))
    if ours != theirs:
        raise DataError(
            f"{other.places.origin}: was made with another model than {map.places.origin}, so their descriptors "
            "cannot be compared. Append its drives from their scans instead."
        )
    if other.places.is_rendered().any():
        raise DataError(
            f"{other.places.origin}: was made from a merged cloud, which cannot be bent to fit another map. "
            f"Append {map.places.origin} to it instead, or map the tiles of both clouds from one folder."
        )
    places, T_map_lidar = other.places, other.places.table["T_map_lidar"]
    steps = []
    for row, T_step in enumerate(np.linalg.inv(T_map_lidar[:-1]) @ T_map_lidar[1:]):
        is_one_drive = places.table[row]["drive"] == places.table[row + 1]["drive"]
        steps.append(Step.measured(places.scan(row), places.scan(row + 1), T_step) if is_one_drive else Step(T_step))
    loops = other.contents.edges[other.contents.edges["kind"] != STEP]
    add_drives(map, other, [name or other.drives[0], *other.drives[1:]], Drift.of(T_map_lidar, steps), steps, loops)


def add_drives(map: Map, other: Map, names: list[str], drift: Drift, steps: Sequence[Step], loops: np.ndarray) -> None:
    """Bend the places of `other` to fit the map, and add them. Without enough evidence the map stays as it was.

    `drift` and `steps` describe their odometry, and `loops` holds the edges among them.
    """
    count, title = len(map), " and ".join(names)
    place_names = _new_names(map, other, names[0], drift.T_world_lidar)
    found = _match(map, other, title)
    # The map's drift is needed only at the matched places, which may be few among millions.
    rows, at_rows = np.unique(found["first"], return_inverse=True)
    map_drift, local = Drift.of(map.places.table["T_map_lidar"][rows]), found.copy()
    local["first"] = at_rows
    if map.places.is_rendered(rows).all():  # Views of one cloud do not drift.
        map_drift = Drift(map_drift.T_world_lidar, 0 * map_drift.variances, 0 * map_drift.bias)
    fits = consistent(local, map_drift, drift, map.settings.gate)
    if fits.sum() < min(map.settings.min_matches, len(other)) or fits.mean() <= 0.5:
        raise _refusal(map, f"only {fits.sum()} of the {len(found)} matches of {title} agree about where it lies")

    # Cycles of two matches, and the drive's own loops, show how far it has to bend.
    evidence = [cycles(local[fits], np.roll(local[fits], fits.sum() // 3 + 1), map_drift, drift)]
    if len(loops):
        errors = to_twist(np.linalg.inv(misfits(drift.T_world_lidar, loops)))
        evidence.append((errors, drift.between(loops["first"], loops["second"]), loops["covariance"]))
    share = likeliest_share(*(np.concatenate(part) for part in zip(*evidence, strict=True)))
    own, matches = np.concatenate([drift.edges(steps, share), loops]), found[fits]
    best = matches[matches["confidence"].argmax()]
    T_map_other = (
        map.places.pose(best["first"]) @ best["T_first_second"] @ np.linalg.inv(other.places.pose(best["second"]))
    )
    own["first"] += count
    own["second"] += count
    matches["second"] += count

    edges = np.concatenate([map.contents.edges, own, matches])
    start = np.concatenate([map.places.table["T_map_lidar"], T_map_other @ other.places.table["T_map_lidar"]])
    T_map_lidar = optimise(start, edges, np.append(_movable(map.contents), np.ones(len(other), bool)))
    _require_overlap_fits(map, other, T_map_lidar, matches, title)

    bent = lengths((T_map_lidar - start)[count:, :3, 3]).max()
    misses = lengths(misfits(T_map_lidar, matches)[:, :3, 3])
    log.info(
        f"Aligned {title} by {len(matches)} matches, to {np.median(misses):.2f} m (worst {misses.max():.2f} m). It "
        f"was bent by up to {bent:.2f} m, and {len(found) - len(matches)} matches did not fit the others."
    )
    first_drive = len(map.drives)
    for row, name in enumerate(place_names):
        _copy(other.places, row, map.places, name, T_map_lidar[count + row], first_drive, map)
    map.places.T_map_lidar[:] = T_map_lidar
    map.contents.edges = edges
    map.contents.movable += range(first_drive, first_drive + len(names))
    map.contents.drives += names
    map.contents.mounts += other.contents.mounts


def remove_drive(map: Map, name: str) -> None:
    """Take a drive out, with all that it has done to the others' poses."""
    contents, places = map.contents, map.places
    kept_drives = [number for number, each in enumerate(map.drives) if each != name]
    if len(kept_drives) == len(map.drives):
        raise DataError(f"{places.origin}: has no drive {name}. It has {', '.join(map.drives)}.")
    is_kept = np.isin(places.table["drive"], kept_drives)
    if not is_kept.any():
        raise DataError(f"{places.origin}: has no other drive than {name}. To be rid of that, delete the file.")

    remaining = Places(places.origin)
    for row in np.flatnonzero(is_kept).tolist():
        drive = int(places.table[row]["drive"])
        _copy(places, row, remaining, places.names[row], places.pose(row), kept_drives.index(drive) - drive, map)
    edges = contents.edges[is_kept[contents.edges["first"]] & is_kept[contents.edges["second"]]]
    for end in ("first", "second"):
        edges[end] = is_kept.cumsum()[edges[end]] - 1
    is_movable = np.isin(kept_drives, contents.movable)
    # Drives that only the removed one tied to the rest stay where they are, held by the first of them.
    links = remaining.table["drive"][edges["first"]], remaining.table["drive"][edges["second"]]
    groups = connected_components(coo_array((np.ones(len(edges)), links), (len(kept_drives),) * 2), directed=False)[1]
    for group in set(groups[is_movable]) - set(groups[~is_movable]):
        is_movable[np.argmax(groups == group)] = False
    drives, mounts = [map.drives[each] for each in kept_drives], [contents.mounts[each] for each in kept_drives]
    movable = np.flatnonzero(is_movable).tolist()
    map.contents = MapContents(remaining, contents.model, drives, mounts, edges=edges, movable=movable)
    remaining.T_map_lidar[:] = optimise(remaining.T_map_lidar, edges, _movable(map.contents))


def _new_names(map: Map, other: Map, drive: str, T_given: np.ndarray) -> list[str]:
    """The places of a map's first drive lack the drive's name, so a repeat of those is known by name and pose."""
    places, is_first = map.places, other.places.table["drive"] == 0
    names = [f"{drive}/{name}" if first else name for name, first in zip(other.places.names, is_first, strict=True)]
    taken = list(filter(places.has_name, names))
    if drive == map.drives[0]:
        given = dict(zip(other.places.names, T_given, strict=True))
        same = [n for row, n in enumerate(places.names) if n in given and np.array_equal(places.pose(row), given[n])]
        taken += same if len(same) > 1 else []  # One is chance, since many drives start at the identity.
    if taken:
        raise DataError(
            f"{places.origin}: already has the place {min(taken)}. If this is another drive, give it another `name=`."
        )
    return names


def _match(map: Map, other: Map, title: str) -> np.ndarray:
    """Edges from the map's rows to those of `other`."""
    scope, found = Scope(np.ones(len(map), bool), map.settings.reach_voxels), []
    for row in with_progress(range(len(other)), "Matching"):
        voxels = [other.places.voxel_of(row), *map.scales_for(reach_of(other.places.scan(row).scene.points))]
        verdict = map.search(Query.of_place(other.places, row, map.describer, list(dict.fromkeys(voxels))), scope)
        if winner := verdict.accepted:
            result = winner.registration
            found.append(
                (winner.row, row, MATCH, verdict.confidence, result.T_target_source, result.covariance + _MAP_NOISE)
            )
    if not found:
        raise _refusal(map, f"no scan of {title} was found in it, so nothing aligns the two")
    return np.array(found, EDGE)


def _require_overlap_fits(map: Map, other: Map, T_map_lidar: np.ndarray, matches: np.ndarray, title: str) -> None:
    """Where false matches have put a drive, most of its places match nothing, or contradict the map."""
    count, settings = len(map), map.settings
    pairs = overlapping(T_map_lidar, np.arange(count, len(T_map_lidar)), np.arange(count), map.places.voxel)
    if len(matches) < settings.min_found_overlap * len(pairs):
        raise _refusal(map, f"{len(pairs)} places of {title} would lie in it, but only {len(matches)} match")

    def scan_of(row: int) -> PreparedScan:
        return map.places.scan(row) if row < count else other.places.scan(row - count)

    if contradicts_itself(scan_of, T_map_lidar, pairs, matches, settings):
        raise _refusal(map, f"where its {len(matches)} matches put {title}, most of its scans contradict the map")


def _refusal(map: Map, reason: str) -> DataError:
    return DataError(
        f"{map.places.origin}: left as it was, because {reason}. Append a drive that shares more of its route with "
        "the map, or give this one a map of its own."
    )


def _movable(contents: MapContents) -> np.ndarray:
    return np.isin(contents.places.table["drive"], contents.movable)


def _copy(source: Places, row: int, target: Places, name: str, T_map_lidar: np.ndarray, shift: int, map: Map) -> None:
    """`shift` is added to the number of the place's drive."""
    drive = int(source.table[row]["drive"]) + shift
    is_rendered = bool(source.is_rendered(row))
    target.add(name, T_map_lidar, drive, source.scene(row), source.descriptors[row], map.scratch, is_rendered)

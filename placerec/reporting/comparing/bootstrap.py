"""How far recall might move on other stretches of road. Nearby queries fail together, so whole stretches are drawn."""

import re
import zlib
from collections.abc import Sequence

import numpy as np

from placerec.reporting.comparing.tasks import Result
from placerec.training.runs import CANDIDATES_FILE

STRETCH_METRES, _MIN_STRETCHES, _DRAWS = 25.0, 5, 2000


def interval(results: Sequence[Result], key: str) -> tuple[float, float] | None:
    """The 95% percentile interval of the seeds' mean Recall@N. None for another metric, or with too few stretches."""
    if not (recall := re.fullmatch(r"recall@(\d+)(_reranked|_sequence)?", key)):
        return None
    names, draws = ("has_match", "travelled", "queries", f"correct{recall[2] or ''}"), []
    for result in results:
        of_sets = [result.run.arrays(CANDIDATES_FILE, name, *names) for name in result.sets]
        drawn = [_drawn_recalls(int(recall[1]), *arrays) if arrays else None for arrays in of_sets]
        if len(known := [each for each in drawn if each is not None]) < len(drawn):
            return None
        draws.append(np.mean(known, axis=0))
    low, high = np.percentile(np.mean(draws, axis=0), [2.5, 97.5])
    return float(low), float(high)


def _drawn_recalls(
    n: int, has_match: np.ndarray, travelled: np.ndarray, queries: np.ndarray, correct: np.ndarray
) -> np.ndarray | None:
    stretches = np.unique(travelled[has_match] // STRETCH_METRES, return_inverse=True)[1]
    sizes, hits = np.bincount(stretches), np.bincount(stretches, correct[has_match, :n].any(axis=1))
    if len(sizes) < _MIN_STRETCHES or n > correct.shape[1]:
        return None
    # The draws follow from the queries, so that seeds and weathers on one route share them.
    rng = np.random.default_rng(zlib.crc32("\0".join(queries[has_match]).encode(errors="surrogateescape")))
    counts = rng.multinomial(len(sizes), np.full(len(sizes), 1 / len(sizes)), _DRAWS)
    return (counts @ hits) / (counts @ sizes)

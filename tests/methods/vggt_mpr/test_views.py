"""A frame's packed views, and the cache of resized images behind them."""

import os
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image

from datamodules.loading.frames import stack_inputs
from datamodules.loading.unusable import Unusable
from placerec.datasets.drive import Frame
from placerec.datasets.nclt_cameras import _UprightImage
from placerec.geometry.camera import Camera
from placerec.io import images
from placerec.io.broken import BrokenFile
from placerec.io.images import ImageFile, resized
from placerec.methods.vggt_mpr.views import ImageSettings, ViewPreprocessor

SIZE = 14, 28
K = np.array([[20.0, 0, 20], [0, 20, 15], [0, 0, 1]])


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACEREC_CACHE", str(tmp_path / "cache"))


def paint(path, seed):
    """A bitmap, so that every version of the file has the same size."""
    Image.fromarray(pixels := np.random.default_rng(seed).integers(256, size=(30, 40, 3), dtype=np.uint8)).save(path)
    return pixels


@pytest.fixture
def file(tmp_path):
    paint(path := tmp_path / "image.bmp", 0)
    return ImageFile(path)


def assert_fresh(image, size=SIZE):
    """A plain function is never cached."""
    np.testing.assert_equal(tuple(resized(image, *size)), tuple(resized(lambda: image(), *size)))


def test_a_cached_image_is_not_decoded_again(file, monkeypatch):
    first = resized(file, *SIZE)
    monkeypatch.setattr(images, "read_image", None)
    np.testing.assert_equal(tuple(resized(file, *SIZE)), tuple(first))


def test_the_cache_follows_the_size_and_the_content_whatever_the_files_time(file):
    assert_fresh(file)
    assert_fresh(file, SIZE[::-1])
    before = file.path.stat()
    paint(file.path, 1)
    os.utime(file.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_fresh(file)
    for damage in (lambda: file.path.write_bytes(b"BM"), file.path.unlink):
        damage()
        with pytest.raises(BrokenFile, match=r"image\.bmp"):
            resized(file, *SIZE)


def test_a_file_that_is_replaced_while_it_is_read_leaves_no_entry(file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(images, "read_image", lambda path: paint(path, 1))
        resized(file, *SIZE)
    paint(file.path, 0)
    assert_fresh(file)


def test_a_users_kind_of_image_file_is_not_cached(file):
    @dataclass(frozen=True)
    class Dimmed(ImageFile):
        divisor: int

        def __call__(self):
            return super().__call__() // self.divisor

    for image in (file, Dimmed(file.path, 2), Dimmed(file.path, 3)):
        assert_fresh(image)


def test_an_undistorted_image_follows_its_map(file, tmp_path):
    assert_fresh(file)
    pixels = np.indices((30, 40)).reshape(2, -1).T
    for shrink in (1, 0.5):
        np.savetxt(tmp_path / "map.txt", np.hstack([pixels, shrink * pixels]), "%g", header="40 30")
        assert_fresh(_UprightImage(file.path, tmp_path / "map.txt"))


def test_a_batch_unpacks_to_each_frames_own_views(file):
    points = np.random.default_rng(0).uniform([-9, -9, 2, 0], [9, 9, 9, 1], (3000, 4)).astype(np.float32)
    front = Camera("front", K, np.eye(4), file)
    rear = Camera("rear", K, np.diag([-1.0, 1, -1, 1]), lambda: 255 - file())  # It sees no point.
    left = replace(front, name="left", K=K * [[1.5], [1], [1]])
    frames = [Frame(points, lambda: [left, rear, front]), Frame(points[:40], lambda: [front])]
    preprocess = ViewPreprocessor(ImageSettings(("front", "rear", "left"), *SIZE), needs_returns=False)
    inputs = stack_inputs([*map(preprocess, frames), Unusable("", "", "", False)], preprocess)["inputs"].numpy()

    whole, short, blank = preprocess.pictures(inputs)
    first, second = ([np.dstack([view.image, view.depth]) for view in preprocess.views(each)] for each in frames)
    np.testing.assert_array_equal(whole, first)
    np.testing.assert_array_equal(short, 3 * second)
    assert whole[0, 0, 0, 3] > 0 and not whole[1, ..., 3].any() and short[..., 3].any() and not blank.any()

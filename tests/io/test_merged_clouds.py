import io
import struct

import laspy
import lzf
import numpy as np
import pytest
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr

from placerec import DataError, read_scan
from placerec.io.lzf_stream import LzfStream
from placerec.io.merged_clouds import read_chunks, stated_units
from tests.io.test_scans import WRITERS, random_scan

US_FOOT = 1200 / 3937
GEOGRAPHIC = 'GEOGCS["NAD83",DATUM["D",SPHEROID["GRS 1980",6378137,298.257]],UNIT["degree",0.0174532925199433]]'
IN_FEET = f'PROJCS["A (ftUS)",{GEOGRAPHIC},PROJECTION["Transverse_Mercator"],UNIT["US survey foot",{US_FOOT}]]'


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith((".bin", ".npy"))])
def test_chunks_add_up_to_the_cloud_past_the_limit_for_scans_and_truncation_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("placerec.io.merged_clouds.CHUNK", 300)
    monkeypatch.setattr("placerec.io.limits.MAX_POINTS", 500)
    points = np.tile(random_scan(np.random.default_rng(0), 250), (4, 1))  # The repeats make it compressible.
    WRITERS[name](path := tmp_path / name, points)
    chunks = list(read_chunks(path))
    assert [len(chunk) for chunk in chunks] == [300, 300, 300, 100]
    assert np.abs(np.concatenate(chunks) - points[:, :3]).max() < 1e-4
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=f"{name}: truncated"):
        list(read_chunks(path))


def test_lzf_in_pieces_gives_what_the_library_packed(monkeypatch):
    monkeypatch.setattr("placerec.io.lzf_stream._PIECE", 101)
    rng = np.random.default_rng(0)
    words = [rng.bytes(size) for size in rng.integers(1, 400, 40)] + [bytes(1000)]
    content = b"".join(words[index] for index in rng.integers(len(words), size=600))
    stream, start = LzfStream(io.BytesIO(lzf.compress(content))), 5000
    stream.skip(start)
    for size in (1, 7, 20_000, 3, len(content) - 25_011):
        assert stream.read(size) == content[start : start + size]
        start += size
    with pytest.raises(ValueError, match="end early"):
        stream.read(1)


def geotiff_keys(**values):
    record = GeoKeyDirectoryVlr()
    record.geo_keys = [GeoKeyEntryStruct(int(key[1:]), 0, 1, value) for key, value in values.items()]
    record.geo_keys_header.number_of_keys = len(values)
    return record


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], None),
        ([WktCoordinateSystemVlr(IN_FEET)], [US_FOOT] * 3),
        ([WktCoordinateSystemVlr(f'COMPD_CS["B",{IN_FEET},VERT_CS["C",UNIT["metre",1]]]')], [US_FOOT, US_FOOT, 1]),
        ([geotiff_keys(_3076=9002)], [0.3048] * 3),
        ([geotiff_keys(_3076=9001, _4099=9003)], [1, 1, US_FOOT]),
    ],
)
def test_a_las_file_states_its_units(tmp_path, records, expected):
    las = laspy.create(point_format=1)
    las.vlrs.extend(records)
    las.write(tmp_path / "survey.las")
    assert stated_units(tmp_path / "survey.las") == (expected and pytest.approx(expected))


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_a_list_among_a_vertex_s_properties_is_passed_over_unless_its_length_varies(tmp_path, encoding):
    def written(*lengths):
        properties = "property float x\nproperty list uint uchar _\nproperty float y\nproperty float z\n"
        header = f"ply\nformat {encoding} 1.0\nelement vertex {len(lengths)}\n{properties}end_header\n"
        rows = [(row + 1, length, *[9] * length, 2, 3) for row, length in enumerate(lengths)]
        text = "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
        binary = b"".join(struct.pack(f"<fI{row[1]}Bff", *row) for row in rows)
        (path := tmp_path / "padded.ply").write_bytes(header.encode() + (text if encoding == "ascii" else binary))
        return path

    assert read_scan(written(4, 4))[:, :3].tolist() == [[1, 2, 3], [2, 2, 3]]
    with pytest.raises(DataError, match="number of columns" if encoding == "ascii" else "list property _"):
        read_scan(written(4, 5))

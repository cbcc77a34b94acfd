import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from placerec.errors import DataError
from placerec.io.poses import read_poses
from tests.support.seeded import damaged, rngs, seeded

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@st.composite
def trajectories(draw):
    rng, count = draw(rngs), draw(st.integers(1, 12))
    T = np.tile(np.eye(4), (count, 1, 1))
    T[:, :3, :3] = Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    T[:, :3, 3] = rng.uniform(-300, 300, (count, 3)) + draw(st.sampled_from([0, (623_000, 4_848_000, 0)]))
    return T, draw(st.sampled_from([0, 1_700_000_000])) + np.cumsum(rng.uniform(0.05, 0.5, count))


@st.composite
def pose_files(draw):
    """The bytes of a file in some form and dialect, its poses, and its times if the form has them."""
    T, times = draw(trajectories())
    rotations, xyz = Rotation.from_matrix(T[:, :3, :3]), T[:, :3, 3]
    forms = [
        (None, T[:, :3].reshape(-1, 12), None),
        (None, T.reshape(-1, 16), None),
        (None, np.column_stack([times, T[:, :3].reshape(-1, 12)]), times),
        (None, np.column_stack([times, xyz, rotations.as_quat()]), times),
        ("time x y z qx qy qz qw", np.column_stack([times, xyz, rotations.as_quat()]), times),
        (
            "t_ms tx ty tz q_w q_x q_y q_z",
            np.column_stack([times * 1e3, xyz, rotations.as_quat(scalar_first=True)]),
            times,
        ),
        ("X Y Z roll_deg pitch_deg yaw_deg", np.column_stack([xyz, rotations.as_euler("xyz", degrees=True)]), None),
    ]
    header, table, times = draw(st.sampled_from(forms))
    number = draw(st.sampled_from(["{:.17g}", "{:.9f}", "{:.16e}", "{:+.16E}"]))
    rows = [[number.format(value) for value in row] for row in table]
    separator = draw(st.sampled_from([" ", "   ", "\t", ",", ", ", ";"]))
    if separator in ";\t" and draw(st.booleans()):
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    if header:
        order = draw(st.permutations(range(len(rows[0]))))
        rows = [[row[column] for column in order] for row in (header.split(), *rows)]
    if separator in ",;" and draw(st.booleans()):
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    lines = [separator.join(row) + draw(st.sampled_from(["", " ", separator])) * (separator in " \t") for row in rows]
    for extra in draw(st.lists(st.sampled_from(["", "  ", "# Zürich, lap 2"]), max_size=2)):
        lines.insert(draw(st.integers(0, len(lines))), extra)
    newline = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = newline.join(lines) + draw(st.sampled_from(["", newline]))
    return text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "cp1252"]))), T, times


@pytest.mark.slow
@seeded(200)
@given(file=pose_files())
def test_every_form_and_dialect_gives_the_same_poses(tmp_path, file):
    content, T, times = file
    (tmp_path / "poses.txt").write_bytes(content)
    found = read_poses(tmp_path / "poses.txt")
    np.testing.assert_allclose(found.T_world_sensor, T, rtol=0, atol=1e-7)
    assert (found.times is None) == (times is None)
    assert times is None or np.abs(found.times - times).max() < 1e-6


@seeded(15)
@given(file=pose_files(), encoding=st.sampled_from(["utf-16", "utf-16-be", "utf-32"]))
def test_wide_encodings_are_refused_with_the_remedy(tmp_path, file, encoding):
    (tmp_path / "poses.txt").write_text(file[0].decode("utf-8-sig", "replace"), encoding, newline="")
    with pytest.raises(DataError, match="UTF-8"):
        read_poses(tmp_path / "poses.txt")


def test_rows_that_end_before_a_named_column_are_refused(tmp_path):
    (tmp_path / "poses.csv").write_text("x,y,z,roll,pitch,yaw\n1,2,3,0.1,0.2,")
    with pytest.raises(DataError, match="end before the column of yaw"):
        read_poses(tmp_path / "poses.csv")


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#DIV/0!"])
def test_a_spreadsheet_error_is_no_comment(tmp_path, cell):
    (tmp_path / "poses.csv").write_text(f"x,y,z,roll,pitch,yaw\n{cell},2,3,0,0,0\n1,2,3,0,0,0")
    with pytest.raises(DataError, match="line 2: it starts with the spreadsheet error"):
        read_poses(tmp_path / "poses.csv")


@pytest.mark.slow
@seeded(300)
@given(file=pose_files(), data=st.data())
def test_a_damaged_file_gives_rigid_poses_or_one_message(tmp_path, file, data):
    (path := tmp_path / "poses.txt").write_bytes(data.draw(damaged(file[0])))
    try:
        found = read_poses(path)
    except DataError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
        return
    T, R = found.T_world_sensor, found.T_world_sensor[:, :3, :3]
    assert np.isfinite(T).all() and (T[:, 3] == [0, 0, 0, 1]).all() and (np.linalg.det(R) > 0).all()
    assert np.abs(R @ R.mT - np.eye(3)).max() < 1e-4
    assert found.times is None or (len(found.times) == len(T) and (np.diff(found.times) >= 0).all())

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from placerec import ConfigError, DataError
from placerec.geometry.transforms import pose
from placerec.io.poses import read_extrinsic, read_poses
from placerec.io.tables import read_table
from placerec.io.times import read_times

# A quarter turn to the left at (1, 2, 3).
TURNED = np.array([[0, -1, 0, 1], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]])
Q = "0.70710678"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "poses.txt").write_bytes(text.encode())
        return tmp_path / "poses.txt"

    return save


def as_people_save(rng, table, header):
    delimiter = rng.choice([" ", "   ", "\t", ",", ", ", ";"])
    number = rng.choice(["{!r}", "{:.17e}", "{:+.17E}", '"{!r}"' if delimiter != ", " else "{!r}"])
    lines = [delimiter.join(str(number).format(value) for value in row) for row in table.tolist()]
    if "," not in delimiter and rng.random() < 0.3:
        lines = [line.replace(".", ",") for line in lines]
    lines = [line + rng.choice(["", " ", delimiter]) for line in lines]
    for extra in ("", "# 1 2, 3", "  ", delimiter * 3):
        lines.insert(rng.integers(1, len(lines) + 1), extra)
    if header:
        lines.insert(0, rng.choice(["", "#", "# ", "%"]) + delimiter.join(header))
    return rng.choice(["", "\ufeff", "\ufeffMy drive\n\n"]) + rng.choice(["\n", "\r\n", "\r"]).join(lines)


@pytest.mark.parametrize("form", ["kitti", "4x4", "tum", "csv"])
def test_poses_as_people_save_them_equal_clean_ones(saved, form):
    rng = np.random.default_rng(0)
    for _ in range(60):
        count = rng.integers(1, 8)
        rotations, positions = Rotation.random(count, rng=rng), rng.normal(size=(count, 3)) * 10.0 ** rng.integers(7)
        T, times = pose(rotations.as_matrix(), positions), 1.7e9 + np.arange(count) * 0.1
        if form in ("kitti", "4x4"):
            table, header = T.reshape(count, 16)[:, : 12 if form == "kitti" else 16], []
        else:
            table = np.column_stack([times * 1000.0 ** rng.integers(4), positions, rotations.as_quat()])
            order = rng.permutation(8) if form == "csv" else np.arange(8)
            names = np.array(["timestamp", "x", "y", "z", "qx", "qy", "qz", "qw"])[order].tolist()
            table, header = table[:, order], names if form == "csv" or rng.random() < 0.5 else []
        poses = read_poses(saved(as_people_save(rng, table, header)))
        np.testing.assert_allclose(poses.T_world_sensor, T, rtol=0, atol=1e-9)
        assert poses.times is None if form in ("kitti", "4x4") else np.allclose(poses.times, times, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "time"),
    [
        (f"#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [],"
         f" v_RS_R_x [m s^-1]\n2500000000,1,2,3,{Q},0,0,{Q},9", 2.5),
        (f"%time,field.header.stamp,field.header.frame_id,field.pose.position.x,field.pose.position.y,"
         f"field.pose.position.z,field.pose.orientation.x,field.pose.orientation.y,field.pose.orientation.z,"
         f"field.pose.orientation.w\n1700000009000000000,1700000000000000000,map,1,2,3,0,0,{Q},{Q}", 1.7e9),
        (f"sec,nanosec,PosX,PosY,PosZ,QuatW,QuatX,QuatY,QuatZ\n2,500000000,1,2,3,{Q},0,0,{Q}", 2.5),
        ("time_ms;Easting;Northing;Altitude;Roll (deg);Pitch (deg);Yaw (deg)\n2500;1;2;3;0;0;90", 2.5),
        (",file,x_mm,y_mm,z_mm,roll,pitch,yaw,note\n0,a.pcd,1000,2000,3000,0,0,1.57079633,fine", None),
        ("r11 r12 r13 tx r21 r22 r23 ty r31 r32 r33 tz\n0 -1 0 1 1 0 0 2 0 0 1 3", None),
        (f"t,x,y,z,qw,qx,qy,qz,note\n2.5,1,2,3,{Q},0,0,{Q},", 2.5),
        (f"time,odom.position.x,odom.position.y,odom.position.z,odom.orientation.w,odom.orientation.x,"
         f"odom.orientation.y,odom.orientation.z\n2.5,1,2,3,{Q},0,0,{Q}", 2.5),
        (f"sec,nanoseconds,x,y,z,qx,qy,qz,qw\n2,500000000,1,2,3,0,0,{Q},{Q}", 2.5),
        (f"time_us,time_s,x,y,z,qx,qy,qz,qw\n500000,2,1,2,3,0,0,{Q},{Q}", 2.5),
        (f"time_s,time_ns,x,y,z,qx,qy,qz,qw\n2,2500000000,1,2,3,0,0,{Q},{Q}", 2.5),
        (f"header.stamp.sec,header.stamp.nanosec,x,y,z,qx,qy,qz,qw\n2,500000000,1,2,3,0,0,{Q},{Q}", 2.5),
        (f"nanoseconds,x,y,z,qx,qy,qz,qw\n2500000000,1,2,3,0,0,{Q},{Q}", 2.5),
        ("altitude,northing,easting,down,roll,pitch,yaw\n90,2,1,-3,0,0,0", None),
        (f"t\tx\ty\tz\tnote\tqx\tqy\tqz\tqw\n2.5\t1\t2\t3\tmain street, north\t0\t0\t{Q}\t{Q}", 2.5),
        (f"VERTEX_SE3:QUAT 4 1 2 3 0 0 {Q} {Q}", None),
        ("t,x,y,z,roll,pitch,yaw,note\nms,m,m,cm,deg,deg,deg,-\n2500,1,2,300,0,0,90,ok", 2.5),
        (f"t x y z qw qx qy qz\n[s] [m] [m] [m] [-] [-] [-] [-]\n2.5 1 2 3 {Q} 0 0 {Q}", 2.5),
        (f"2.5,\t1.0,\t2.0,\t3.0,\t0.0,\t0.0,\t{Q},\t{Q}", 2.5),
        ("2.5 0 -1 0 1 1 0 0 2 0 0 1 3", 2.5),
    ],
)  # fmt: skip
def test_pose_files_with_common_headers_are_read(saved, text, time):
    poses = read_poses(saved(text))
    np.testing.assert_allclose(poses.T_world_sensor, [TURNED], atol=1e-7)
    assert poses.times is None if time is None else poses.times.tolist() == [time]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("1 2 3", "3 numbers a row"),
        ("0 1 2 3 0 0 0 1\n\n1 1 2 3 0 0", "line 3"),
        ("0,1,2,3,0,0,0,1\n1,1,,3,0,0,0,1", "line 2"),
        ("0;1;2;3;0;0;0;1\n1;1,234;2.5;3;0;0;0;1", "line 2"),
        ("0 1 2 3 0 0 0 1\n1 nan 2 3 0 0 0 1", "pose 2 is not finite"),
        ("0 0 0 0 1 5 6 7", "quaternion"),
        ("1 1 2 3 0 0 0 1\n0 1 2 3 0 0 0 1", "back in time"),
        ("2 0 0 1 0 2 0 2 0 0 2 3", "not a rotation"),
        ("1 0 0 1 0 1 0 2 0 0 -1 3", "not a rotation"),
        ("1 0 0 0 0 1 0 0 0 0 1 0 1 2 3 1", "not a rotation"),
        ("t,x,y,z,q0,q1,q2,q3\n0,1,2,3,1,0,0,0", "q0"),
        ("zeit,lage_x,lage_y,lage_z,dreh_w,dreh_x,dreh_y,dreh_z\n0,1,2,3,1,0,0,0", "dreh_w"),
        ("t\tnote\tx\ty\tz\tq.w\tq.x\tq.y\tq.z\n0\t\t1\t2\t3\t1\t0\t0\t0", "qw first"),
        ("t,a,b,c,q0,q1,q2,q3\n0,1,2,3,1,0,0,0", "q0"),
        ("VERTEX_SE3:QUAT 0 1 2 3", "line 1.*7 numbers"),
        ("VERTEX_SE2 0 1 2 3\nVERTEX_SE2 0 1 2 3", "line 2.*second vertex"),
        ("t,a,b,c,w,i,j,k\n0,1,2,3,1,0,0,0", "columns"),
        ("# format: t x y z qw qx qy qz\n0 1 2 3 1 0 0 0", "qw first"),
        ("t,x,y,z,qx,qy,qz,qw\nn/a,1,2,3,0,0,0,1", "line 2.*n/a"),
        ("x,y,z,roll,pitch,yaw\n1,2,3,0,0,90", "no unit"),
        ("x,y,z,tx,qx,qy,qz,qw\n1,2,3,4,0,0,0,1", "x and tx"),
    ],
)
def test_faulty_poses_are_refused_with_the_cause(saved, text, message):
    with pytest.raises(DataError, match=message):
        read_poses(saved(text))


def test_damaged_text_gives_rigid_poses_or_one_message(saved):
    rng = np.random.default_rng(1)
    clean = [f"t,x,y,z,qx,qy,qz,qw\n0,1,2,3,0,0,{Q},{Q}\n1,1,2,3,0,0,0,1\n", "0 -1 0 1 1 0 0 2 0 0 1 3\n" * 2]
    for _ in range(400):
        text = list(rng.choice(clean))
        for index in rng.integers(len(text), size=2):
            text[index] = rng.choice([*'09.,; \t\n#"e-x\0', "", "nan", "1e999"])
        try:
            R = read_poses(saved("".join(text))).T_world_sensor[:, :3, :3]
        except DataError as error:
            assert "poses.txt" in str(error)
        else:
            assert np.allclose(R @ R.mT, np.eye(3), atol=1e-4)


@pytest.mark.parametrize(
    ("header", "delimiter", "step", "seconds"),
    [("", " ", 0.01, 6), ("# t x y z qx qy qz qw", " ", 0.01, 6), ("t,x,y,z,qx,qy,qz,qw", ",", 20, 6),
     ("t,x,y,z,qx,qy,qz,qw", ",", 0.01, 0.006)],
)  # fmt: skip
def test_long_steps_are_seconds_in_tum_form_or_if_no_vehicle_is_that_fast(saved, header, delimiter, step, seconds):
    rows = [delimiter.join(map(str, [6 * row, step * row, 0, 0, 0, 0, 0, 1])) for row in range(3)]
    np.testing.assert_allclose(read_poses(saved("\n".join([header, *rows]))).times, [0, seconds, 2 * seconds])


def test_north_east_down_angles_turn_the_right_way(saved):
    """Heading east, the nose up by 0.2 rad, the right side down."""
    (T,) = read_poses(saved(f"north,east,down,roll,pitch,yaw\n0,0,0,0.1,0.2,{np.pi / 2}")).T_world_sensor
    np.testing.assert_allclose(T[:3, 0], [np.cos(0.2), 0, np.sin(0.2)], atol=1e-9)
    assert T[1, 1] > 0.99 and T[2, 1] > 0.09


def test_a_planar_graph_is_lifted(saved):
    (T,) = read_poses(saved(f"VERTEX_SE2 0 1 2 {np.pi / 2}")).T_world_sensor
    np.testing.assert_allclose(T[:2], TURNED[:2], atol=1e-9)


@pytest.mark.parametrize(
    "text", ["0\n6\n", "1 0\n2 6\n", "time,note\n0,start\n6,main street\n", "time_ms,index\n0,1\n6000,2\n"]
)
def test_a_times_file_gives_its_column_of_times(saved, text):
    assert read_times(saved(text)).tolist() == [0, 6]


def test_a_damaged_first_time_is_not_taken_for_a_header(saved):
    with pytest.raises(DataError, match="'n/a' under its header"):
        read_times(saved("time\nn/a\n0.1\n0.2\n"))


def test_a_table_keeps_nan_and_microseconds(saved):
    table = read_table(saved("t,x\n1326030975726043,NaN\n1326030975726044,1"))
    np.testing.assert_array_equal(table, [[1326030975726043, np.nan], [1326030975726044, 1]])


def test_an_extrinsic_is_read_from_numbers_or_from_a_file(saved):
    file = saved("0 -1 0 1\n1 0 0 2\n0 0 1 3\n0 0 0 1")
    for text in (f"1 2 3 0 0 {Q} {Q}", str(TURNED.tolist()), "0,-1,0,1,1,0,0,2,0,0,1,3", str(file)):
        np.testing.assert_allclose(read_extrinsic(text), TURNED, atol=1e-7)
    with pytest.raises(ConfigError, match="6 numbers"):
        read_extrinsic("1 2 3 0 0 0")

import multiprocessing
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
import zstandard
from mcap.writer import IndexType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from placerec import DataError
from placerec.datasets.recording import NO_POSES, read_recording
from placerec.geometry.transforms import pose, rotation_from_rpy
from placerec.io.bag_storage import McapFile
from placerec.io.bags import _typestore

START = 1_700_000_000
T_BASE_MAST = pose(rotation_from_rpy(np.array([0, 0, 0.5])), np.array([1.0, 0, 1]))
T_LIDAR_MAST = pose(rotation_from_rpy(np.array([0, 0, -1.0])), np.array([0, 0.3, -0.5]))
T_BASE_LIDAR = T_BASE_MAST @ np.linalg.inv(T_LIDAR_MAST)
SCAN_TIMES = 0.013 + 0.1 * np.arange(8)

# Landmarks on the walls and floor of a hall, as homogeneous points, each seen at its own moment of the sweep.
HALL = np.random.default_rng(0).uniform([-30, -30, -2, 1], [30, 30, 6, 1], (3000, 4))
HALL[:1000, 0], HALL[1000:2000, 1], HALL[2000:, 2] = 30, -30, -2
OFFSETS = np.repeat(np.linspace(0, 0.099, 100), 30)


def body_at(times):
    """5 m/s around a bend."""
    return expm(np.asarray(times)[..., None, None] * np.array([[0, -0.3, 0, 5], [0.3, 0, 0, 0], [0] * 4, [0] * 4]))


def hall_from(T_world_lidar):
    return (np.linalg.inv(T_world_lidar) @ HALL[..., None])[:, :3, 0]


def recording(is_ros1, lidar="lidar", tf="/tf_static", clouds=("/points",), odometry=("/odom",), start=START):
    """Rows of time, topic, type and bytes. The odometry ends before the last scan."""
    store = _typestore(is_ros1)

    def new(name, *values):
        return store.types[name.replace("/", "/msg/")](*values)

    def header(time, frame):
        stamp = new("builtin_interfaces/Time", start + int(time), round(time % 1 * 1e9))
        return new("std_msgs/Header", *[0] * is_ros1, stamp, frame)

    def parts(T, position_type):
        quaternion = new("geometry_msgs/Quaternion", *Rotation.from_matrix(T[:3, :3]).as_quat())
        return new(f"geometry_msgs/{position_type}", *T[:3, 3]), quaternion

    rows = []
    for parent, T in [("/base", T_BASE_MAST), ("lidar", T_LIDAR_MAST)] if tf else []:
        transform = new("geometry_msgs/Transform", *parts(T, "Vector3"))
        link = new("geometry_msgs/TransformStamped", header(0, parent), "mast", transform)
        rows.append((0, tf, new("tf2_msgs/TFMessage", [link])))
    still = new("geometry_msgs/Twist", *[new("geometry_msgs/Vector3", 0.0, 0.0, 0.0)] * 2)
    twist = new("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
    for time in np.arange(36) * 0.02:
        placed = new("geometry_msgs/Pose", *parts(body_at(time), "Point"))
        placed = new("geometry_msgs/PoseWithCovariance", placed, np.zeros(36))
        message = new("nav_msgs/Odometry", header(time, "odom"), "base", placed, twist)
        rows += [(time, topic, message) for topic in odometry]
    fields = [new("sensor_msgs/PointField", name, 4 * i, 6 if name == "t" else 7, 1) for i, name in enumerate("xyzt")]
    for time in SCAN_TIMES:
        T_world_lidar = np.repeat(body_at(time + OFFSETS[::30]) @ T_BASE_LIDAR, 30, axis=0)
        xyz = HALL[:, :3] if lidar == "odom" else hall_from(T_world_lidar)
        records = np.rec.fromarrays([*xyz.T.astype("f4"), (OFFSETS * 1e9).astype("u4")])
        padded = np.pad(np.frombuffer(records, np.uint8).reshape(2, -1), [(0, 0), (0, 8)])
        layout = 2, 1500, fields, False, 16, padded.shape[1]
        message = new("sensor_msgs/PointCloud2", header(time, lidar), *layout, padded.ravel(), True)
        rows += [(time // 0.2 * 0.2 + 0.2, topic, message) for topic in clouds]  # recorded late, two at a time
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    return [
        (start * 10**9 + round(time * 1e9), topic, message.__msgtype__, bytes(serialize(message, message.__msgtype__)))
        for time, topic, message in sorted(rows, key=lambda row: row[0])
    ]


def write_bag(folder, kind, rows=None, name="drive", **changes):
    is_ros1 = "ros1" in kind
    rows = rows or recording(is_ros1, **changes)
    types = {topic: name for _, topic, name, _ in rows}
    if kind.endswith(".mcap"):
        with (folder / kind).open("wb") as file:
            bare = {"index_types": IndexType.NONE, "repeat_channels": False, "repeat_schemas": False}
            writer = McapWriter(file, chunk_size=2**16, **({} if is_ros1 else bare | {"use_chunking": False}))
            writer.start()
            schemas = {topic: writer.register_schema(name, "", b"") for topic, name in types.items()}
            ids = {
                topic: writer.register_channel(topic, "ros1" if is_ros1 else "cdr", schemas[topic]) for topic in types
            }
            for time, topic, _, content in rows:
                writer.add_message(ids[topic], time, content, time)
            writer.finish()
        return folder / kind
    if is_ros1:
        writer = rosbag1.Writer(path := folder / f"{name}.bag")
        if kind != "ros1":
            writer.set_compression(writer.CompressionFormat[kind[5:].upper()])
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path := folder / name, version=9, storage_plugin=plugin)
        if "_" in kind:
            writer.set_compression(rosbag2.CompressionMode[kind[7:].upper()], rosbag2.CompressionFormat.ZSTD)
    with writer:
        links = {topic: writer.add_connection(topic, types[topic], typestore=_typestore(is_ros1)) for topic in types}
        for time, topic, _, content in rows:
            writer.write(links[topic], time, content)
    return path


def assert_is_the_drive(drive):
    T_world_lidar = body_at(SCAN_TIMES[:7]) @ T_BASE_LIDAR
    np.testing.assert_allclose(drive.T_world_lidar, T_world_lidar, atol=1e-3)
    assert drive.skipped == 1 and drive.names[1] == f"{START}.113000000"
    for index in (5, 0, 3):  # skewed, the points are off by up to 1.7 m
        np.testing.assert_allclose(drive[index].points[:, :3], hall_from(T_world_lidar[index]), atol=0.02)


KINDS = [
    "ros1",
    "ros1_bz2",
    "ros1_lz4",
    "sqlite",
    "sqlite_message",
    "sqlite_file",
    "mcap",
    "ros1.mcap",
    "unindexed.mcap",
]


@pytest.mark.parametrize("kind", KINDS)
def test_every_container_gives_deskewed_scans_at_the_lidars_poses(tmp_path, kind):
    path = write_bag(tmp_path, kind)
    before = sorted(tmp_path.rglob("*"))
    assert_is_the_drive(read_recording(path))
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("changes", [{"tf": "/tf"}, {"lidar": "odom", "tf": None}])
def test_a_bag_may_have_a_fixed_link_on_tf_or_scans_in_the_odometrys_frame(tmp_path, changes):
    extrinsic = None if changes["tf"] else str(T_BASE_LIDAR.tolist())
    assert_is_the_drive(read_recording(write_bag(tmp_path, "ros1", **changes), extrinsic=extrinsic))


def test_frames_of_different_names_are_never_taken_to_coincide(tmp_path):
    path = write_bag(tmp_path, "ros1", tf=None)
    with pytest.raises(DataError, match=r"'base'.*'lidar'.*`extrinsic='x y z qx qy qz qw'`"):
        read_recording(path)
    assert_is_the_drive(read_recording(path, extrinsic=str(T_BASE_LIDAR.tolist())))


def test_a_bag_with_several_candidate_topics_lists_them(tmp_path):
    path = write_bag(tmp_path, "sqlite", clouds=("/front", "/rear"), odometry=("/ekf", "/wheels"))
    for topic in (None, "/side"):
        with pytest.raises(DataError, match="`topic='/front'` or `topic='/rear'`"):
            read_recording(path, topic=topic)
    with pytest.raises(DataError, match="`pose_topic='/ekf'` or `pose_topic='/wheels'`"):
        read_recording(path, topic="/rear")
    assert_is_the_drive(read_recording(path, topic="rear", pose_topic="/ekf"))


def test_a_pose_file_overrides_the_odometry(tmp_path):
    (tmp_path / "slam.tum").write_text(f"{START} 0 0 0 0 0 0 1\n{START + 1} 0 7 0 0 0 0 1")
    drive = read_recording(write_bag(tmp_path, "ros1"), tmp_path / "slam.tum")
    np.testing.assert_allclose(drive.positions[:, 1], 7 * SCAN_TIMES, atol=1e-5)


def test_kiss_icp_stands_in_for_missing_poses(tmp_path):
    drive = read_recording(write_bag(tmp_path, "ros1", odometry=()))
    truth = body_at(SCAN_TIMES) @ T_BASE_LIDAR
    assert "KISS-ICP" in drive.pose_origin
    np.testing.assert_allclose(drive.travelled[-1], np.linalg.norm(truth[-1, :3, 3] - truth[0, :3, 3]), rtol=0.1)


def test_a_split_bag_is_one_drive_but_separate_recordings_are_not(tmp_path):
    rows = recording(True)
    write_bag(tmp_path, "ros1", rows[:25], "drive_9")
    write_bag(tmp_path, "ros1", rows[25:], "drive_10")
    assert_is_the_drive(read_recording(tmp_path))
    write_bag(tmp_path, "ros1", name="drive_11", start=START + 3600)
    with pytest.raises(DataError, match="separate recordings"):
        read_recording(tmp_path)


@pytest.mark.parametrize("kind", ["ros1", "sqlite", "ros1.mcap", "unindexed.mcap"])
def test_a_cut_off_bag_gives_one_message(tmp_path, kind):
    path = write_bag(tmp_path, kind)
    file = path / "drive.db3" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:100_000])
    with pytest.raises(DataError, match="truncated"):
        read_recording(path)


def test_a_sqlite_bag_without_message_definitions_opens_under_any_folder_name(tmp_path):
    path = write_bag(tmp_path, "sqlite").rename(tmp_path / "run #2 at 50%41")
    with closing(sqlite3.connect(path / "drive.db3")) as database, database:
        database.execute("UPDATE message_definitions SET encoding = 'unknown', encoded_message_definition = ''")
    assert_is_the_drive(read_recording(path))


def test_a_scan_of_an_unindexed_mcap_is_found_without_reading_those_before_it(tmp_path):
    path = write_bag(tmp_path, "unindexed.mcap")
    storage = McapFile(path)
    *_, (address, content) = storage.messages("/points")
    with path.open("r+b") as file:
        file.write(b"\xff" * address[0])
    assert storage.message("/points", address) == content


def test_an_mcap_chunk_that_claims_gigabytes_is_refused_unread(tmp_path):
    path = write_bag(tmp_path, "ros1.mcap")
    sized = b"zstd" + struct.pack("<Q", McapFile(path).summary.chunk_indexes[0].compressed_size)
    path.write_bytes(path.read_bytes().replace(sized, b"zstd" + struct.pack("<Q", 2**33), 1))
    with pytest.raises(DataError, match="past the limit"):
        read_recording(path)


def test_a_cloud_that_claims_too_many_points_is_refused(tmp_path):
    shape, huge = struct.pack("<II", 2, 1500), struct.pack("<II", 2, 10**9)
    rows = [(*row[:3], row[3].replace(shape, huge)) for row in recording(True)]
    with pytest.raises(DataError, match="limit"):
        read_recording(write_bag(tmp_path, "ros1", rows))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_scans_in_any_order(tmp_path, method):
    drives = [read_recording(write_bag(tmp_path, kind)) for kind in ("ros1", "sqlite", "ros1.mcap", "unindexed.mcap")]
    rows = np.random.default_rng(0).integers(7, size=40).tolist()
    with multiprocessing.get_context(method).Pool(2) as pool:
        for drive in drives:
            scans = pool.map_async(drive.source.points, rows, chunksize=2).get(120)
            np.testing.assert_array_equal(scans, [drive[row].points for row in rows])


# The counts, stamps and points are those that the rosbags and mcap packages give.
@pytest.mark.slow
def test_a_real_ros1_bag_is_read_although_its_odometry_is_on_another_clock(shared):
    path = shared / "bags/luminar_ros1.bag"
    drive = read_recording(path, deskew=False)
    assert [len(drive[index].points) for index in range(len(drive))] == [35707, 36055, 36267, 36457, 36336]
    assert drive.names[0] == "1583971570.015299642" and "KISS-ICP" in drive.pose_origin
    np.testing.assert_allclose(drive[0].points[5000], [37.010284, 46.937607, -0.3952996, 0.0102539], atol=1e-6)
    assert drive.source.scans.cloud(0).offsets(drive.times[0])[5000] == pytest.approx(-0.058136, abs=1e-6)
    with pytest.raises(DataError, match=r"60\.200 to 60\.600 s cover none"):
        read_recording(path, pose_topic="/base_pose_ground_truth")


def test_a_real_mcap_gives_its_scans_and_stamps(shared):
    drive = read_recording(shared / "bags/ouster_os1-64_ros1.mcap")
    assert drive.names.tolist() == ["1588075038.629915872", "1588075038.729033505"]
    assert [len(drive[index].points) for index in (0, 1)] == [45716, 45809]
    np.testing.assert_allclose(drive[1].points[0, :3], [1.4383683, -0.4047744, 0.2105599], atol=1e-3)
    assert drive.travelled[-1] < 0.02  # the sensor stands still


def test_a_drive_without_poses_can_be_read_as_timed_sweeps(tmp_path):
    path = write_bag(tmp_path, "ros1")
    drive = read_recording(path, pose_topic="none", estimate_poses=False)
    assert drive.pose_origin == NO_POSES and (drive.T_world_lidar == np.eye(4)).all()
    assert "; no poses are used" in drive.summary()
    np.testing.assert_allclose(drive.times - START, SCAN_TIMES, atol=1e-6)
    points, offsets = drive.source.sweep(3)
    np.testing.assert_allclose(offsets, OFFSETS, atol=1e-6)
    np.testing.assert_allclose(points[:, :3], hall_from(body_at(SCAN_TIMES[3] + OFFSETS) @ T_BASE_LIDAR), atol=1e-4)
    for options in ({}, {"pose_topic": "none", "deskew": False}):  # These scans are deskewed already.
        assert read_recording(path, estimate_poses=False, **options).source.sweep(3)[1] is None


def test_a_compressed_file_may_be_named_itself_or_lie_beside_its_unpacked_copy(tmp_path):
    plain = write_bag(tmp_path, "mcap") / "drive.mcap"
    (packed := plain.with_name("drive.mcap.zstd")).write_bytes(zstandard.compress(plain.read_bytes()))
    for path in (packed, plain.parent):
        assert_is_the_drive(drive := read_recording(path))
        assert drive.name == "drive"


@pytest.mark.parametrize("content", [b"not zstd", zstandard.compress(bytes(5000))[:-3]])
def test_a_damaged_compressed_bag_is_named(tmp_path, content):
    (tmp_path / "drive.db3.zstd").write_bytes(content)
    with pytest.raises(DataError, match=r"drive\.db3\.zstd"):
        read_recording(tmp_path)


def test_a_copy_never_fills_the_disk(tmp_path, monkeypatch):
    path = write_bag(tmp_path, "sqlite_file")
    monkeypatch.setattr("placerec.io.bag_copies._MIN_FREE_BYTES", 2**70)
    with pytest.raises(DataError, match="TMPDIR"):
        read_recording(path)


def test_messages_in_a_write_ahead_log_are_read_and_the_files_stay_unchanged(tmp_path):
    path, killed = write_bag(tmp_path, "sqlite") / "drive.db3", tmp_path / "killed"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "CREATE TEMP TABLE late AS SELECT * FROM messages WHERE id > 20; DELETE FROM messages WHERE id > 20;"
            "PRAGMA journal_mode = WAL; INSERT INTO messages SELECT * FROM late;"
        )
        shutil.copytree(path.parent, killed)
    before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in killed.iterdir()}
    assert_is_the_drive(read_recording(killed))
    assert before == {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in killed.iterdir()}
    (killed / "drive.db3-wal").unlink()
    assert len(read_recording(killed)) < 7


def test_the_summary_names_both_topics(tmp_path):
    summary = read_recording(write_bag(tmp_path, "ros1")).summary()
    assert "poses from /odom in" in summary and "scans from /points in" in summary

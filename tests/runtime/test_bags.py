"""`unshade remove` on ROS 2 bags. `rosbags` writes the inputs and reads the outputs."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer
from ruamel.yaml import YAML

import unshade
from unshade.evaluation.metrics import compute_psnr
from unshade.media.ros_compression import encode_pixels

from support.bags import build_compressed_image, build_image, build_string, read_bag, serialise_message, write_bag
from support.media import make_shadow_image

RGB = make_shadow_image()
LEFT_FRAMES = [np.roll(RGB, 3 * index, 1) for index in range(4)]
RIGHT_FRAMES = [frame[::-1, :, ::-1].copy() for frame in LEFT_FRAMES]
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
MESSAGES = [
    entry
    for left, right in zip(LEFT_FRAMES, RIGHT_FRAMES, strict=True)
    for entry in (
        ("/left", build_image(left, "rgb8")),
        ("/chatter", build_string("text")),
        ("/right/compressed", build_compressed_image(encode_pixels(right, None), "bgr8; png compressed bgr8")),
        ("/range", build_image(GREY.astype(np.uint16), "16UC1")),
    )
]


def get_images(messages, topic):
    return [message.deserialise() for message in messages if message.topic == topic]


def get_pixels(messages, topic):
    return [image.data.reshape(image.height, image.width, -1) for image in get_images(messages, topic)]


def process_frames(remover, frames, pixel_format="rgb", **options):
    stream = remover.stream(**options)
    return [stream.process(frame, pixel_format) for frame in frames]


def list_unchanged_topics(source, output):
    pairs = list(zip(read_bag(source), read_bag(output), strict=True))
    assert all(before[:2] == after[:2] for before, after in pairs)
    return {before.topic for before, _ in pairs} - {before.topic for before, after in pairs if before != after}


@pytest.mark.parametrize(
    ("storage", "compression", "is_directory"),
    [
        ("mcap", "none", False),
        ("sqlite3", "none", False),
        ("mcap", "storage", True),
        ("mcap", "file", True),
        ("sqlite3", "message", True),
    ],
)
def test_images_are_corrected_and_all_else_is_copied(run_cli, remover, tmp_path, storage, compression, is_directory):
    storage_path = write_bag(tmp_path / "in", MESSAGES, storage, compression)
    source = storage_path.parent if is_directory else storage_path
    output = tmp_path / f"out #1?{source.suffix}"
    result = run_cli("remove", source, output, "--report", tmp_path / "report.json")
    output = output.rename(tmp_path / f"out{source.suffix}")  # rosbags does not quote a path for SQLite.

    assert list_unchanged_topics(source, output) == {"/chatter", "/range"}
    messages = read_bag(output)
    assert np.array_equal(get_pixels(messages, "/left"), process_frames(remover, LEFT_FRAMES))
    right_frames = [cv2.imdecode(image.data, cv2.IMREAD_COLOR) for image in get_images(messages, "/right/compressed")]
    assert np.array_equal(right_frames, process_frames(remover, RIGHT_FRAMES, "bgr"))
    assert get_images(messages, "/left")[0].header == MESSAGES[0][1].header
    assert "/left: corrected 4 of 4 images" in result.err
    assert "/range: copied 4 unchanged: cannot read 16UC1 images\n" in result.err
    assert json.loads((tmp_path / "report.json").read_text())["frames"] == 8
    assert not list(tmp_path.rglob(".*"))
    if is_directory:
        assert sorted(path.name for path in output.iterdir()) == sorted(path.name for path in source.iterdir())


@pytest.mark.parametrize("has_summary", [True, False])
def test_mcap_keeps_publish_times_attachments_and_other_encodings(run_cli, tmp_path, has_summary):
    with (tmp_path / "in.mcap").open("wb") as file:
        writer = Writer(file, compression=CompressionType.LZ4, use_statistics=has_summary)
        writer.start("ros2")
        json_channel = writer.register_channel("/json", "json", 0)
        schema = writer.register_schema("sensor_msgs/msg/Image", "ros2msg", b"definition")
        image_channel = writer.register_channel("/image", "cdr", schema, {"topic_type_hash": "RIHS01_00"})
        writer.add_message(image_channel, 20, serialise_message(build_image(RGB, "rgb8")), publish_time=7, sequence=3)
        writer.add_message(json_channel, 10, b"{}", publish_time=8, sequence=4)
        writer.add_attachment(1, 2, "calibration.yaml", "text/yaml", b"k: 1")
        writer.add_metadata("robot", {"serial": "12"})
        writer.finish()
    run_cli("remove", tmp_path / "in.mcap", tmp_path / "out.mcap")

    def describe_file(name):
        with (tmp_path / name).open("rb") as file:
            reader = make_reader(file, validate_crcs=True)
            messages = [
                (schema, channel, message.log_time, message.publish_time, message.sequence, len(message.data))
                for schema, channel, message in reader.iter_messages()
            ]
            compressions = {index.compression for index in reader.get_summary().chunk_indexes}
            return messages, list(reader.iter_attachments()), list(reader.iter_metadata()), compressions

    assert describe_file("out.mcap") == describe_file("in.mcap")


def test_stream_continues_across_split_files(run_cli, remover, tmp_path):
    messages = [("/left", build_image(frame, "rgb8")) for frame in LEFT_FRAMES]
    write_bag(tmp_path / "in", messages[:2])
    shutil.copy(write_bag(tmp_path / "second", messages[2:]), tmp_path / "in")
    metadata = YAML().load(tmp_path / "in/metadata.yaml")
    metadata["rosbag2_bagfile_information"]["relative_file_paths"].append("in\\second.mcap")
    YAML().dump(metadata, tmp_path / "in/metadata.yaml")
    run_cli("remove", tmp_path / "in", tmp_path / "out")
    actual = get_pixels(read_bag(tmp_path / "out/second.mcap"), "/left")
    assert np.array_equal(actual, process_frames(remover, LEFT_FRAMES)[2:])


def test_write_ahead_log_of_interrupted_recording_is_read(run_cli, tmp_path):
    with closing(sqlite3.connect(write_bag(tmp_path / "bag", MESSAGES, "sqlite3"))) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("INSERT INTO messages SELECT NULL, topic_id, timestamp + 1, data FROM messages")
        database.commit()
        shutil.copytree(tmp_path / "bag", tmp_path / "in")
    run_cli("remove", tmp_path / "in/bag.db3", tmp_path / "out.db3")
    assert len(read_bag(tmp_path / "out.db3")) == 2 * len(MESSAGES)


def test_jpeg_keeps_its_quality_and_damaged_image_is_copied(run_cli, remover, tmp_path):
    jpeg = encode_pixels(RGB[..., ::-1], 80)
    source = write_bag(tmp_path / "in", [("/c", build_compressed_image(data, "jpeg")) for data in (jpeg[:9], jpeg)])
    assert "/c: copied 1 unchanged" in run_cli("remove", source, tmp_path / "out.mcap").err
    damaged, corrected = get_images(read_bag(tmp_path / "out.mcap"), "/c")
    assert np.array_equal(damaged.data, jpeg[:9])
    assert np.array_equal(corrected.data[:160], jpeg[:160])  # The quantisation tables.
    assert compute_psnr(cv2.imdecode(corrected.data, cv2.IMREAD_COLOR)[..., ::-1], remover.remove(RGB)) > 28


def test_depth_and_label_topics_are_corrected_only_when_selected(run_cli, tmp_path):
    messages = [
        ("/depth_camera/image", build_image(RGB, "rgb8")),
        ("/depth/image", build_image(GREY * np.uint16(257), "mono16")),
        ("/semantic/image", build_image(RGB, "rgb8")),
    ]
    source = write_bag(tmp_path / "in", messages)
    assert "--topic selects it" in run_cli("remove", source, tmp_path / "a.mcap").err
    assert list_unchanged_topics(source, tmp_path / "a.mcap") == {"/depth/image", "/semantic/image"}
    run_cli("remove", source, tmp_path / "b.mcap", "--topic", "depth/image")
    assert list_unchanged_topics(source, tmp_path / "b.mcap") == {"/depth_camera/image", "/semantic/image"}


def test_api_takes_strength_region_and_progress(remover, tmp_path):
    source = write_bag(tmp_path / "in", MESSAGES)
    options = {"strength": 0.5, "region": "0,0,80,96", "exclude": "10,10,20,20"}
    progress = []
    unshade.remove_file(source, tmp_path / "out.mcap", on_progress=progress.append, **options)
    actual = get_pixels(read_bag(tmp_path / "out.mcap"), "/left")
    assert np.array_equal(actual, process_frames(remover, LEFT_FRAMES, **options))
    assert [(entry.frames, entry.total_frames) for entry in progress[:12]] == [(count, 12) for count in range(1, 13)]


def test_overwrite_replaces_whole_bag_and_keeps_other_files(run_cli, run_failing_cli, tmp_path):
    write_bag(tmp_path / "in", MESSAGES[:1])
    write_bag(tmp_path / "out", MESSAGES[:2], "sqlite3")
    (tmp_path / "out/notes.txt").write_text("notes")
    assert "is already a bag; pass --overwrite" in run_failing_cli("remove", tmp_path / "in", tmp_path / "out")
    run_cli("remove", tmp_path / "in", tmp_path / "out", "--overwrite")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["in.mcap", "metadata.yaml", "notes.txt"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("in/in.mcap out.mp4", "the output must end in .mcap"),
        ("in out.mcap", "must be a directory"),
        ("in in --overwrite", "is the input directory"),
        ("in/in.mcap in --overwrite", "is also an input"),
        ("in/in.mcap text/text.mcap", "already exists"),
        ("in text out", "must be the only input"),
        ("in out --start 1", "--start does not apply to a bag"),
        ("in out --compare", "--compare does not apply to a bag"),
        ("in out --topic /lft", "has images only on /left, /right/compressed, /range"),
        ("in out --topic /range", "has no image that can be corrected; /range: cannot read 16UC1"),
        ("in out --region 500,0,10,10", "/left: --region"),
        ("text out", "has no ROS 2 messages of type"),
        ("missing.mcap out.mcap", "no such file"),
        ("truncated.mcap out.mcap", "is truncated"),
        ("flipped.mcap out.mcap", "flipped.mcap: is damaged"),
        ("text.mcap out.mcap", "is not an MCAP file"),
        ("text.db3 out.db3", "is not a rosbag2 database"),
        ("text.bag out.bag", "is a ROS 1 bag"),
        ("malformed out", "metadata.yaml: is malformed"),
        ("incomplete out", "in.mcap: no such file"),
    ],
)
def test_bad_input_is_one_line_error(run_failing_cli, tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    data = write_bag(tmp_path / "in", MESSAGES, compression="storage").read_bytes()
    write_bag(tmp_path / "text", MESSAGES[1:2])
    (tmp_path / "truncated.mcap").write_bytes(data[:-100])
    (tmp_path / "flipped.mcap").write_bytes(data[:100] + bytes(64) + data[164:])
    for suffix in ("mcap", "db3", "bag"):
        (tmp_path / f"text.{suffix}").write_text("not a bag" * 20)
    shutil.copytree("in", "incomplete", ignore=shutil.ignore_patterns("*.mcap"))
    (shutil.copytree("in", tmp_path / "malformed") / "metadata.yaml").write_text("rosbag2_bagfile_information: [")
    assert expected_message in run_failing_cli("remove", *arguments.split())


def test_missing_extra_is_named(run_failing_cli, tmp_path, monkeypatch):
    source = write_bag(tmp_path / "in", MESSAGES[:1])
    monkeypatch.delitem(sys.modules, "unshade.runtime.files.bags.convert", raising=False)
    monkeypatch.setitem(sys.modules, "zstandard", None)
    assert "pip install '.[bags]'" in run_failing_cli("remove", source, tmp_path / "out.mcap")

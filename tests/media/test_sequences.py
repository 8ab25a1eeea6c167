"""Image sequences as inputs and outputs."""

from fractions import Fraction

import av
import numpy as np
import pytest

from unshade.evaluation.metrics import compute_psnr
from unshade.media.image_formats.colour import derive_icc_profile
from unshade.media.image_io import DecodedImage, read_image, read_rgb, write_image

from support.media import compute_psnr_gain, decode_frames, make_shadow_image, make_video, to_rgb


def write_frames(
    directory, name="shot 100%_{}.png", numbers=range(8, 12), make_image=lambda index: make_shadow_image(index=index)
):
    directory.mkdir(exist_ok=True)
    for index, number in enumerate(numbers):
        write_image(DecodedImage(make_image(index), {}, {}), directory / name.format(number))
    return directory


@pytest.mark.parametrize("source_type", ["directory", "pattern"])
@pytest.mark.parametrize("suffix", [".png", ".JPG", ".tif"])
def test_frames_become_a_video_in_numerical_order(run_cli, tmp_path, source_type, suffix):
    directory = write_frames(tmp_path / "50%d: in", "shot 100%_{}" + suffix)
    run_cli(
        "remove",
        directory if source_type == "directory" else directory / f"shot 100%_%d{suffix}",
        tmp_path / "out.mp4",
        "--rate",
        23.976,
    )
    frames = decode_frames(tmp_path / "out.mp4")
    assert len(frames) == 4
    assert min(compute_psnr_gain(to_rgb(frame), index) for index, frame in enumerate(frames)) > 6
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.streams.video[0].average_rate == Fraction(24000, 1001)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((9, 7, 3), "u1"), ((9, 7, 4), "u1"), ((9, 7), "u1"), ((9, 7, 3), "u2"), ((9, 7), "u2")]
)
def test_strength_zero_keeps_every_frame_and_its_number(run_cli, tmp_path, shape, dtype):
    images = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (4, *shape), dtype)
    write_frames(tmp_path / "in", "{:04d}.png", make_image=images.__getitem__)
    run_cli("remove", tmp_path / "in/%04d.png", tmp_path / "out/a%03d.png", "--strength", 0)
    assert [path.name for path in sorted((tmp_path / "out").iterdir())] == [
        f"a{number:03d}.png" for number in range(8, 12)
    ]
    assert np.array_equal([read_image(path).pixels for path in sorted((tmp_path / "out").iterdir())], images)


@pytest.mark.parametrize(
    "video_settings",
    [{"rotation": 90, "colorspace": 1}, {"colorspace": 9, "pix_fmt": "yuv420p10le"}, {"color_range": 2}],
)
def test_video_becomes_upright_frames_with_correct_colours(run_cli, run_failing_cli, tmp_path, video_settings):
    source = make_video(tmp_path / "in.mkv", 2, codec="ffv1", **video_settings)
    run_cli("remove", source, tmp_path / "%d.png", "--strength", 0)
    assert compute_psnr(read_rgb(tmp_path / "2.png"), make_shadow_image(index=1)) > 40
    assert "already exists" in run_failing_cli("remove", source, tmp_path / "%d.png")


def test_sequence_errors_name_their_cause(run_cli, run_failing_cli, tmp_path):
    directory = write_frames(tmp_path / "in", "{}.png")
    assert "is also an input" in run_failing_cli("remove", directory, directory / "%d.png", "--overwrite")
    (directory / "8.png").write_bytes((directory / "8.png").read_bytes()[:300])
    assert "3 frames of 4" in run_cli("remove", directory, tmp_path / "out.mp4", code=1).err
    (directory / "10.png").unlink()
    assert "10.png: is missing" in run_failing_cli("remove", directory / "%d.png", tmp_path / "out.mp4")


def test_frames_of_other_sizes_keep_their_size_or_their_aspect_ratio(run_cli, tmp_path):
    shapes = [(64, 96, 3), (150, 100, 3)]
    directory = write_frames(tmp_path / "in", "{}.png", [1, 2], lambda index: np.full(shapes[index], 200, np.uint8))
    run_cli("remove", directory, tmp_path / "out/%d.png", "--strength", 0)
    assert [read_rgb(tmp_path / f"out/{number}.png").shape for number in (1, 2)] == shapes
    assert "change size" in run_cli("remove", directory, tmp_path / "out.mp4", "--strength", 0).err
    heights = [np.count_nonzero(to_rgb(frame)[:, 50, 0] > 100) for frame in decode_frames(tmp_path / "out.mp4")]
    assert heights == [66, 150]


@pytest.mark.parametrize("suffix", [".heic", ".avif", ".webp"])
def test_sequence_accepts_every_image_format(run_cli, tmp_path, suffix):
    run_cli("remove", write_frames(tmp_path / "in", "{}" + suffix, [1, 2]), tmp_path / "out.mp4", "--strength", 0)
    assert compute_psnr(to_rgb(decode_frames(tmp_path / "out.mp4")[1]), make_shadow_image(index=1)) > 28


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_icc_profile_is_kept_in_frames_and_converted_for_video(run_cli, tmp_path, dtype):
    profile = derive_icc_profile({"png_chunks": {b"gAMA": (100_000).to_bytes(4, "big")}}, is_grey=False)
    pixels = np.full((32, 32, 3), round(0.2 * np.iinfo(dtype).max), dtype)
    (tmp_path / "in").mkdir()
    write_image(DecodedImage(pixels, {"icc_profile": profile}, {"Location": "Paris"}), tmp_path / "in/1.png")
    for name, flags in (("out.mp4", []), ("frame%d.png", []), ("matte%d.png", ["--matte"])):
        run_cli("remove", tmp_path / "in", tmp_path / name, "--strength", 0, *flags)
    frame = decode_frames(tmp_path / "out.mp4")[0]
    assert to_rgb(frame)[9, 9] == pytest.approx([124] * 3, abs=2)  # Linear 0.2 in sRGB.
    assert frame.format.components[0].bits == (8 if dtype == np.uint8 else 10)
    image = read_image(tmp_path / "frame1.png")
    assert image.info["icc_profile"] == profile
    assert image.text == {"Location": "Paris"}
    assert b"Paris" not in (tmp_path / "matte1.png").read_bytes()


def test_hdr_tags_survive_a_round_trip_through_frames(run_cli, tmp_path):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}
    run_cli("remove", make_video(tmp_path / "in.mp4", 1, pix_fmt="yuv420p10le", **tags), tmp_path / "frames/%d.png")
    run_cli("remove", tmp_path / "frames", tmp_path / "out.mp4")
    assert {tag: getattr(decode_frames(tmp_path / "out.mp4")[0], tag) for tag in tags} == tags


def test_overwrite_removes_stale_frames_unless_trimming(run_cli, tmp_path):
    pattern = tmp_path / "out/%04d.png"
    run_cli("remove", long_video := make_video(tmp_path / "long.mp4", 5), pattern)
    (tmp_path / "out/cover.png").write_bytes(b"unrelated")
    assert "3 older frames" in run_cli("remove", long_video, pattern, "--overwrite", "--duration", 0.08).err
    assert len(list(pattern.parent.iterdir())) == 6
    run_cli("remove", make_video(tmp_path / "short.mp4", 2), pattern, "--overwrite")
    assert sorted(path.name for path in pattern.parent.iterdir()) == ["0001.png", "0002.png", "cover.png"]


def test_trimmed_sequence_keeps_its_numbers(run_cli, tmp_path):
    directory = write_frames(tmp_path / "in", "{}.png")
    run_cli("remove", directory / "%d.png", tmp_path / "out/%d.png", "--rate", 10, "--start", 0.1, "--duration", 0.2)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["10.png", "9.png"]

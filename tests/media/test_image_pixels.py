"""Pixels survive each format's ways of storing them."""

import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from unshade.errors import UnshadeError
from unshade.media.image_io import DecodedImage, read_image, read_rgb, write_image

from support.image_files import VIDEO, encode_image, make_exif, make_noise, write_file
from support.media import compute_psnr_gain, make_shadow_image


@given(
    channel_count=st.integers(1, 4),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    planar=st.booleans(),
    layout=st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "lzw", "zlib", "packbits", "zstd"]),
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
            "tile": st.sampled_from([None, (16, 16)]),
        }
    ),
)
def test_every_tiff_layout_round_trips(tmp_path_factory, channel_count, dtype, planar, layout):
    directory = tmp_path_factory.mktemp("tiff")
    pixels = make_noise(channel_count, dtype)
    planar_config = None if channel_count == 1 else "separate" if planar else "contig"
    tifffile.imwrite(
        directory / "in.tif",
        np.moveaxis(pixels, 2, 0) if planar_config == "separate" else pixels,
        photometric="rgb" if channel_count > 2 else "minisblack",
        planarconfig=planar_config,
        extrasamples=[2] if channel_count in (2, 4) else None,
        extratags=[(271, "s", 0, "A scanner", True)],
        **layout,
    )
    assert write_image(read_image(directory / "in.tif"), directory / "out.tif") == []
    with tifffile.TiffFile(directory / "out.tif") as file:
        assert np.array_equal(file.asarray(), pixels)
        assert file.pages.first.tags["Make"].value == "A scanner"
        assert (file.pages.first.compression == 1) == (layout["compression"] is None)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_premultiplied_tiff_is_divided_by_alpha(tmp_path, dtype):
    pixels = make_noise(4, dtype) // 3
    pixels[..., 3] = np.iinfo(dtype).max // 3
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb", extrasamples=[1])
    assert np.array_equal(read_image(tmp_path / "in.tif").pixels, pixels * [3, 3, 3, 1])


@pytest.mark.parametrize(("extra_types", "kept_channels"), [([0], [0, 1, 2]), ([0, 2], [0, 1, 2, 4])])
def test_unspecified_tiff_channel_is_not_alpha(tmp_path, extra_types, kept_channels):
    pixels = make_noise(3 + len(extra_types), np.uint16)
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb", extrasamples=extra_types)
    image = read_image(tmp_path / "in.tif")
    assert np.array_equal(image.pixels, pixels[..., kept_channels])
    assert image.losses == ("extra channels that are not alpha",)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_min_is_white_tiff_is_inverted(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "in.tif", ~make_noise(1, dtype), photometric="miniswhite")
    assert np.array_equal(read_image(tmp_path / "in.tif").pixels, make_noise(1, dtype))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="its imagecodecs cannot write the input")
def test_twelve_bit_tiff_is_scaled_to_full_range(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[0, 1365, 2730, 4095]], np.uint16), bitspersample=12)
    assert read_image(tmp_path / "in.tif").pixels.tolist() == [[0, 21845, 43690, 65535]]


@pytest.mark.parametrize(
    ("mode", "compression"), [("1", "group4"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw"), ("LAB", None)]
)
def test_tiff_colour_models_match_pillow(tmp_path, mode, compression):
    Image.fromarray(make_shadow_image()).convert(mode).save(
        tmp_path / "in.tif", compression=compression, tiffinfo={274: 3}
    )
    with Image.open(tmp_path / "in.tif") as image:
        assert np.abs(read_rgb(tmp_path / "in.tif") - np.asarray(image.convert("RGB"), int)).max() <= 2


@pytest.mark.parametrize("layout", ["thumbnail last", "thumbnail first", "sub-IFD"])
def test_tiff_thumbnail_is_skipped(tmp_path, layout):
    pages = [(make_noise(size=(8, 6)), 1), (make_noise(), 0)]
    with tifffile.TiffWriter(tmp_path / "in.tif") as writer:
        for pixels, subfile_type in pages[::-1] if layout == "thumbnail last" else pages:
            sub_ifd_count = 1 if layout == "sub-IFD" and subfile_type else None
            writer.write(pixels, subfiletype=subfile_type, subifds=sub_ifd_count, metadata=None)
    assert np.array_equal(read_image(tmp_path / "in.tif").pixels, make_noise())


def test_tiff_sub_ifd_is_not_a_second_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.tif") as writer:
        writer.write(make_noise(), subifds=1, metadata=None)
        writer.write(make_noise(size=(8, 6)), metadata=None)
    assert np.array_equal(read_image(tmp_path / "in.tif").pixels, make_noise())


def test_unsupported_tiffs_name_the_cause(run_failing_cli, tmp_path):
    source = tmp_path / "in.tif"
    tifffile.imwrite(source, np.stack([make_noise()] * 2))
    assert "2 pages" in run_failing_cli("remove", source, tmp_path / "out.tif")
    tifffile.imwrite(source, make_noise().astype(np.float32), photometric="rgb")
    assert "float32 samples" in run_failing_cli("remove", source, tmp_path / "out.tif")
    for layout in ({}, {"tile": (16, 16)}, {"compression": "jpeg"}):
        tifffile.imwrite(source, make_noise(), **layout)
        source.write_bytes(source.read_bytes()[:-768])
        assert "cannot be read" in run_failing_cli("remove", source, tmp_path / "out.tif")
    Image.new("1", (14_000, 14_000)).save(source, compression="group4")
    assert "limit of 178 megapixels" in run_failing_cli("remove", source, tmp_path / "out.tif")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_colour_key_becomes_alpha(run_cli, tmp_path, dtype):
    grey = make_noise(1, dtype)
    source = write_file(tmp_path / "in.png", encode_image("PNG", grey, transparency=int(grey[0, 0])))
    run_cli("remove", source, tmp_path / "out.png", "--strength", 0)
    alpha = np.where(grey == grey[0, 0], 0, np.iinfo(dtype).max)
    assert np.array_equal(imagecodecs.png_decode((tmp_path / "out.png").read_bytes()), np.dstack([grey, alpha]))


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("trailer", [b"", b"\xff", bytes(5000), VIDEO, b"text \xff\xc4 and more"], ids=len)
def test_jpeg_with_no_end_marker_is_read(tmp_path, options, trailer):
    data = encode_image("JPEG", **options)
    expected = read_rgb(write_file(tmp_path / "whole.jpg", data))
    assert np.array_equal(read_rgb(write_file(tmp_path / "in.jpg", data[:-2] + trailer)), expected)


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("trailer", [b"", bytes(50_000), VIDEO], ids=len)
def test_truncated_jpeg_is_rejected(tmp_path, options, trailer):
    data = encode_image("JPEG", make_noise(size=(48, 48)), **options)
    last_marker = data.rindex(b"\xff\xd1" if "restart_marker_rows" in options else b"\xff\xda")
    for size in (*range(700, len(data) - 64, 97), last_marker):
        with pytest.raises(UnshadeError):
            read_image(write_file(tmp_path / "in.jpg", data[:size] + trailer))


@pytest.mark.parametrize("suffix", [".webp", ".avif", ".heic"])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_lossless_input_gives_lossless_output(run_cli, tmp_path, suffix, channel_count):
    source = write_file(tmp_path / "in.png", encode_image("PNG", make_noise(channel_count)))
    run_cli("remove", source, tmp_path / f"first{suffix}", "--strength", 0)
    run_cli("remove", tmp_path / f"first{suffix}", tmp_path / f"second{suffix}", "--strength", 0)
    with Image.open(source) as expected, Image.open(tmp_path / f"second{suffix}") as actual:
        assert actual.convert("RGBA").tobytes() == expected.convert("RGBA").tobytes()


@pytest.mark.parametrize("suffix", [".webp", ".avif", ".heic"])
def test_lossy_input_gives_lossy_output(run_cli, tmp_path, suffix):
    Image.fromarray(make_shadow_image()).save(tmp_path / f"in{suffix}", quality=90)
    run_cli("remove", tmp_path / f"in{suffix}", tmp_path / f"out{suffix}")
    assert not read_image(tmp_path / f"out{suffix}").info["lossless"]
    assert compute_psnr_gain(read_rgb(tmp_path / f"out{suffix}")) > 6


@pytest.mark.parametrize("bit_depth", [10, 12])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_high_bit_depth_survives_avif_and_heic(run_cli, tmp_path, bit_depth, channel_count):
    samples = make_noise(channel_count, np.uint16) >> (16 - bit_depth)
    source = write_file(tmp_path / "in.avif", imagecodecs.avif_encode(samples, 100, speed=10, bitspersample=bit_depth))
    run_cli("remove", source, tmp_path / "out.heic", "--strength", 0)
    run_cli("remove", tmp_path / "out.heic", tmp_path / "out.avif", "--strength", 0)
    assert np.array_equal(imagecodecs.avif_decode((tmp_path / "out.avif").read_bytes()), samples)


def test_rotated_avif_comes_out_upright(tmp_path):
    source = write_file(
        tmp_path / "in.avif", encode_image("AVIF", np.rot90(make_shadow_image()), exif=make_exif(6), quality=95)
    )
    assert np.abs(read_rgb(source) - make_shadow_image().astype(int)).mean() < 3


def test_premultiplied_heic_is_divided_by_alpha(tmp_path):
    image = pillow_heif.from_bytes("RGBa", (16, 16), bytes([40, 40, 40, 85]) * 256)
    image.save(tmp_path / "in.heic", quality=-1)
    assert read_image(tmp_path / "in.heic").pixels[0, 0].tolist() == [120, 120, 120, 85]


@pytest.mark.parametrize(("suffix", "depth"), [(".jpg", 8), (".heic", 10)])
def test_lower_bit_depth_is_reported(tmp_path, suffix, depth):
    losses = write_image(DecodedImage(make_noise(3, np.uint16), {}, {}), tmp_path / f"out{suffix}")
    assert losses == [f"16-bit depth (it becomes {depth})"]


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".heic"])
def test_size_beyond_the_output_format_is_one_line(run_failing_cli, tmp_path, suffix):
    Image.new("RGB", (70_000, 2)).save(tmp_path / "in.png")
    assert f"out{suffix}: cannot be written" in run_failing_cli(
        "remove", tmp_path / "in.png", tmp_path / f"out{suffix}"
    )


def test_encoder_failure_is_one_line(run_failing_cli, tmp_path):
    Image.new("RGB", (16_384, 2)).save(tmp_path / "in.jpg")
    assert "the HEIF encoder failed at 16384x2" in run_failing_cli("remove", tmp_path / "in.jpg", tmp_path / "out.heic")

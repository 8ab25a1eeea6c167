"""Metadata is kept where it remains valid, removed where it is stale, and reported where it is lost."""

import struct
from io import BytesIO
from xml.dom import minidom

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, IptcImagePlugin, PngImagePlugin

from unshade.media.image_formats.exif import Tag, parse_exif, serialise_exif
from unshade.media.image_io import DecodedImage, read_image, write_image

from support.image_files import (
    IPTC,
    VIDEO,
    encode_image,
    make_exif,
    make_noise,
    make_photoshop_segment,
    make_xmp,
    write_file,
)

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
SUFFIXES = [".jpg", ".png", ".webp", ".tif", ".avif", ".heic"]


@pytest.fixture
def tagged_jpeg(tmp_path):
    resources = make_photoshop_segment({0x0404: IPTC, 0x040C: b"old thumbnail", 0x07D0: b"clipping path"})
    data = encode_image("JPEG", exif=make_exif(), xmp=make_xmp(), icc_profile=SRGB.tobytes(), extra=resources)
    return write_file(tmp_path / "in.jpg", data)


def encode_png_with_chunks(pixels, chunks):
    data = imagecodecs.png_encode(pixels)
    for chunk_type, payload in chunks.items():
        PngImagePlugin.putchunk(buffer := BytesIO(), chunk_type, payload)
        data = data[:33] + buffer.getvalue() + data[33:]
    return data


def get_displayed_colour(path):
    with Image.open(path) as image:
        return ImageCms.profileToProfile(image, BytesIO(image.info["icc_profile"]), SRGB).getpixel((0, 0))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_metadata_survives_each_format(run_cli, tmp_path, tagged_jpeg, suffix):
    messages = run_cli("remove", tagged_jpeg, tmp_path / f"middle{suffix}").err
    assert "not kept" not in run_cli("remove", tmp_path / f"middle{suffix}", tmp_path / "out.jpg").err
    with Image.open(tmp_path / "out.jpg") as image:
        assert image.getexif()[0x010F] == "A camera"
        assert image.getexif().get_ifd(0x8825)[2] == (51, 30, 0)
        assert image.info["xmp"] == make_xmp()
        assert image.info["icc_profile"] == SRGB.tobytes()
        if suffix in (".jpg", ".png", ".tif"):
            assert IptcImagePlugin.getiptcinfo(image) == {(2, 116): b"Example"}
            assert image.info["photoshop"] == {0x0404: IPTC, 0x07D0: b"clipping path"}
            assert "not kept" not in messages
        else:
            assert f"not kept in middle{suffix}: IPTC" in messages


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_matte_has_no_metadata(run_cli, tmp_path, tagged_jpeg, suffix):
    run_cli("remove", tagged_jpeg, tmp_path / f"matte{suffix}", "--matte")
    info = read_image(tmp_path / f"matte{suffix}").info
    assert [key for key in ("exif", "xmp", "iptc", "photoshop_resources", "icc_profile") if info.get(key)] == []


def test_png_text_is_kept_except_in_a_matte(run_cli, tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("exif:GPSLatitude", "51/1")
    source = write_file(tmp_path / "in.png", encode_image("PNG", pnginfo=text))
    run_cli("remove", source, tmp_path / "out.png")
    run_cli("remove", source, tmp_path / "matte.png", "--matte")
    assert read_image(tmp_path / "out.png").text == {"exif:GPSLatitude": "51/1"}
    assert b"GPS" not in (tmp_path / "matte.png").read_bytes()


def test_metadata_that_the_format_cannot_hold_is_reported(run_cli, tmp_path, tagged_jpeg):
    assert "EXIF, XMP, IPTC, the colour profile" in run_cli("remove", tagged_jpeg, tmp_path / "out.bmp").err
    assert write_image(DecodedImage(make_noise(), {"xmp": bytes(70_000)}, {}), tmp_path / "out.jpg") == ["XMP"]


@pytest.mark.parametrize("suffix", [".tif", ".jpg"])
def test_bigtiff_gives_classic_exif(run_cli, tmp_path, suffix):
    source = write_file(tmp_path / "in.tif", encode_image("TIFF", big_tiff=True, description="a test", dpi=(300, 150)))
    run_cli("remove", source, tmp_path / f"out{suffix}")
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert image.getexif()[270] == "a test"
        assert image.info["dpi"] == (300, 150)


def test_tiff_keeps_georeferencing_and_reports_layers(run_cli, tmp_path):
    tags = [
        (33550, "d", 3, (0.5, 0.5, 0.0), True),
        (34735, "H", 4, (1, 1, 0, 0), True),
        (37724, "B", 6, b"layers", True),
    ]
    tifffile.imwrite(tmp_path / "in.tif", make_noise(), extratags=tags)
    assert "Photoshop's layers" in run_cli("remove", tmp_path / "in.tif", tmp_path / "out.tif").err
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert [file.pages.first.tags.valueof(tag[0]) for tag in tags] == [(0.5, 0.5, 0.0), (1, 1, 0, 0), None]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("byte_order", "<>")
def test_exif_tags_keep_their_types_and_bytes(tmp_path, suffix, byte_order):
    copyright_notice = "© Jörg\0".encode()
    tags = {
        0x8298: Tag(2, len(copyright_notice), copyright_notice),
        0x8769: {0x9286: Tag(7, 11, b"ASCII\0\0\0abc"), 0xA005: {1: Tag(2, 4, b"R98\0")}},
        0x8825: {2: Tag(2, 3, b"51\0")},  # The standard's type is a rational.
    }
    source = write_file(tmp_path / "in.jpg", encode_image("JPEG", exif=serialise_exif(tags, byte_order)))
    write_image(read_image(source), tmp_path / f"out{suffix}")
    assert parse_exif(read_image(tmp_path / f"out{suffix}").info["exif"]) == (tags, byte_order)


@given(index=st.integers(14, len(make_exif()) - 1), value=st.integers(0, 255), size=st.integers(14, 300))
def test_corrupt_exif_is_parsed_as_far_as_it_is_valid(index, value, size):
    exif = bytearray(make_exif())
    exif[index] = value
    tags, byte_order = parse_exif(bytes(exif[:size]))
    assert not tags or parse_exif(serialise_exif(tags, byte_order))[0] == tags


def test_resolution_out_of_range_is_omitted(run_cli, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", make_noise(), resolution=(2**32 - 1, 2**32 - 1))
    run_cli("remove", tmp_path / "in.tif", tmp_path / "out.png")
    assert b"pHYs" not in (tmp_path / "out.png").read_bytes()


def test_unreadable_exif_does_not_reject_the_image(run_cli, tmp_path):
    source = write_file(tmp_path / "b.png", encode_image("PNG", exif=b"not EXIF at all"))
    assert "damaged EXIF" in run_cli("remove", source, tmp_path / "out.png").err


def test_thumbnails_of_the_input_are_removed(run_cli, tmp_path):
    first_ifd = b"\x01\0" + struct.pack("<HHI4sI", 0x010F, 2, 4, b"Cam\0", 26)
    second_ifd = b"\x02\0" + struct.pack("<HHIIHHIII", 513, 4, 1, 56, 514, 4, 1, 13, 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first_ifd + second_ifd + b"old thumbnail"
    xmp = make_xmp('xmlns:xmp="http://ns.adobe.com/xap/1.0/"', "<xmp:Thumbnails>old thumbnail</xmp:Thumbnails>")
    run_cli("remove", write_file(tmp_path / "in.jpg", encode_image("JPEG", exif=exif, xmp=xmp)), tmp_path / "out.jpg")
    assert b"old thumbnail" not in (tmp_path / "out.jpg").read_bytes()


MICRO_VIDEO = 'xmlns:c="http://ns.google.com/photos/1.0/camera/" c:MicroVideo="1" c:MicroVideoOffset="2072"'
MOTION_PHOTO = (
    'xmlns:Camera="http://ns.google.com/photos/1.0/camera/" xmlns:Container="http://ns.google.com/photos/1.0/container/"'
    ' xmlns:Item="http://ns.google.com/photos/1.0/container/item/"',
    "<Camera:MotionPhoto>1</Camera:MotionPhoto><Container:Directory><rdf:Seq><rdf:li>"
    '<Container:Item Item:Semantic="MotionPhoto"/></rdf:li></rdf:Seq></Container:Directory>',
)
GAIN_MAP = 'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"'
SECOND_IMAGE = {"save_all": True, "append_images": [Image.new("L", (24, 16))]}


@pytest.mark.parametrize(
    ("image_format", "options", "trailer", "expected"),
    [
        ("JPEG", {"xmp": make_xmp(MICRO_VIDEO)}, VIDEO, "the motion photo's video"),
        ("JPEG", {"xmp": make_xmp(*MOTION_PHOTO)}, VIDEO, "the motion photo's video"),
        ("HEIF", {"xmp": make_xmp(*MOTION_PHOTO)}, struct.pack(">I4s", 8 + len(VIDEO), b"mpvd") + VIDEO, "video"),
        ("MPO", {"xmp": make_xmp(GAIN_MAP), **SECOND_IMAGE}, b"", "the HDR gain map"),
        ("MPO", {"xmp": make_xmp(), **SECOND_IMAGE}, b"", "the second image"),
        ("HEIF", {"xmp": make_xmp(), **SECOND_IMAGE}, b"", "the other images"),
        ("JPEG", {"xmp": make_xmp()}, b"vendor" * 400, "bytes of data after the image"),
    ],
    ids=["micro video", "motion photo", "HEIC motion photo", "gain map", "MPO", "HEIC burst", "trailer"],
)
def test_dropped_part_is_reported_and_not_claimed(run_cli, tmp_path, image_format, options, trailer, expected):
    source = write_file(tmp_path / "in.jpg", encode_image(image_format, **options) + trailer)
    assert expected in run_cli("remove", source, tmp_path / "out.jpg").err.splitlines()[0]
    with Image.open(tmp_path / "out.jpg") as image:
        xmp = image.info["xmp"]
    assert not [claim for claim in (b"MicroVideo", b"MotionPhoto", b"Container", b"hdrgm") if claim in xmp]
    assert minidom.parseString(xmp).getElementsByTagName("rdf:Description")[0].getAttribute("dc:source") == "Zürich"


def test_heic_depth_and_gain_maps_are_reported(tmp_path, monkeypatch):
    """pillow_heif cannot write auxiliary images, so its description of an iPhone's file is substituted."""
    open_heif = pillow_heif.open_heif

    def open_with_maps(*arguments, **options):
        container = open_heif(*arguments, **options)
        container.info.update(depth_images=[object()], aux={"urn:com:apple:photo:2020:aux:hdrgainmap": [50]})
        return container

    monkeypatch.setattr(pillow_heif, "open_heif", open_with_maps)
    source = write_file(tmp_path / "in.heic", encode_image("HEIF"))
    assert read_image(source).losses == ("the HDR gain map", "the depth map")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_colour_chunks_are_kept(run_cli, tmp_path, dtype):
    chunks = {
        b"gAMA": struct.pack(">I", 100_000),
        b"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
        b"cICP": bytes([9, 16, 0, 1]),
        b"cLLI": struct.pack(">II", 10_000_000, 4_000_000),
        b"sBIT": bytes([8, 8, 8]),
    }
    source = write_file(tmp_path / "in.png", encode_png_with_chunks(make_noise(3, dtype), chunks))
    run_cli("remove", source, tmp_path / "out.png")
    data = (tmp_path / "out.png").read_bytes()
    assert [data.count(chunk_type + payload) for chunk_type, payload in chunks.items()] == [1] * len(chunks)


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif", ".avif", ".heic"])
def test_png_gamma_becomes_an_icc_profile(tmp_path, suffix):
    data = encode_png_with_chunks(np.full((16, 16, 3), 128, np.uint8), {b"gAMA": struct.pack(">I", 100_000)})
    write_image(read_image(write_file(tmp_path / "in.png", data)), tmp_path / f"out{suffix}")
    assert get_displayed_colour(tmp_path / f"out{suffix}") == pytest.approx((188, 188, 188), abs=1)


def test_display_p3_code_points_become_an_icc_profile(tmp_path):
    data = encode_png_with_chunks(np.full((16, 16, 3), (200, 100, 50), np.uint8), {b"cICP": bytes([12, 13, 0, 1])})
    write_image(read_image(write_file(tmp_path / "in.png", data)), tmp_path / "out.tif")
    assert get_displayed_colour(tmp_path / "out.tif") == pytest.approx((215, 93, 31), abs=1)


def test_hdr_code_points_are_kept_or_reported(tmp_path):
    data = encode_png_with_chunks(make_noise(3, np.uint16), {b"cICP": bytes([9, 16, 0, 1])})
    image = read_image(write_file(tmp_path / "in.png", data))
    for name in ("a.hif", "b.avif", "c.png"):
        write_image(image, tmp_path / name)
        image = read_image(tmp_path / name)
    assert b"cICP\x09\x10\0\x01" in (tmp_path / "c.png").read_bytes()
    assert "PQ HDR" in write_image(image, tmp_path / "out.tif")[0]

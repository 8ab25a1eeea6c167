"""`unshade remove` on single images."""

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from unshade.media.image_io import DecodedImage, read_image, read_rgb, write_image

from support.image_files import save_image
from support.media import compute_psnr_gain, make_shadow_image

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("suffix", [".jpg", ".PNG", ".webp", ".bmp", ".tif"])
def test_each_format_is_corrected(run_cli, tmp_path, suffix):
    run_cli("remove", save_image(tmp_path / f"in{suffix}"), tmp_path / f"out{suffix}")
    assert compute_psnr_gain(read_rgb(tmp_path / f"out{suffix}")) > 6


def test_cli_matches_python_api(run_cli, tmp_path, remover):
    run_cli("remove", save_image(tmp_path / "in.png"), tmp_path / "out.png", "--compare")
    assert np.array_equal(
        read_rgb(tmp_path / "out.png"), np.hstack([make_shadow_image(), remover.remove(make_shadow_image())])
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_orientation_is_applied_and_profile_and_exif_are_kept(run_cli, tmp_path, suffix):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "A camera", 0x8769: {0x9003: "2020:01:02 03:04:05"}, 0x8825: {1: "N"}})
    exif = exif.tobytes()
    source = tmp_path / f"in{suffix}"
    output = tmp_path / f"out{suffix}"
    Image.fromarray(np.rot90(make_shadow_image())).save(source, exif=exif, icc_profile=PROFILE)
    run_cli("remove", source, output)
    with Image.open(output) as image:
        assert image.info["icc_profile"] == PROFILE
        assert image.getexif()[0x010F] == "A camera"
        assert image.getexif().get_ifd(0x8769)[0x9003] == "2020:01:02 03:04:05"
        assert compute_psnr_gain(np.asarray(ImageOps.exif_transpose(image))) > 6


@pytest.mark.parametrize(
    ("mode", "expected"), [("L", "L"), ("LA", "LA"), ("1", "L"), ("P", "RGB"), ("RGBA", "RGBA"), ("CMYK", "RGB")]
)
def test_each_pillow_mode_keeps_its_pixels(run_cli, tmp_path, mode, expected):
    source = save_image(tmp_path / "in.tif", mode)
    run_cli("remove", source, tmp_path / "out.png", "--strength", 0)
    with Image.open(source) as before, Image.open(tmp_path / "out.png") as after:
        assert after.mode == expected
        assert after.tobytes() == before.convert(expected).tobytes()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 3), (9, 7, 4)])
def test_16_bit_samples_are_kept(run_cli, tmp_path, suffix, shape):
    pixels = np.random.default_rng(0).integers(0, 65536, shape, np.uint16)
    cv2.imwrite(str(tmp_path / f"in{suffix}"), pixels)
    run_cli("remove", tmp_path / f"in{suffix}", tmp_path / f"out{suffix}", "--strength", 0)
    assert np.array_equal(cv2.imread(str(tmp_path / f"out{suffix}"), cv2.IMREAD_UNCHANGED), pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_image_is_oriented_and_keeps_its_profile(run_cli, tmp_path, suffix):
    pixels = make_shadow_image().astype(np.uint16) * 250
    tifffile.imwrite(tmp_path / "in.tif", np.rot90(pixels), iccprofile=PROFILE, extratags=[(274, 3, 1, 6, True)])
    run_cli("remove", tmp_path / "in.tif", tmp_path / f"out{suffix}", "--strength", 0)
    image = read_image(tmp_path / f"out{suffix}")
    assert np.array_equal(image.pixels, pixels)
    assert image.info["icc_profile"] == PROFILE


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_png_is_oriented_as_8_bit_png(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    block = np.frombuffer(exif.tobytes()[6:], np.uint8)
    pixels = make_shadow_image()[..., ::-1].astype(np.uint16) * 257
    cv2.imwriteWithMetadata(str(tmp_path / "16-bit.png"), pixels, [cv2.IMAGE_METADATA_EXIF], [block])
    assert np.array_equal(read_rgb(tmp_path / "16-bit.png"), read_rgb(save_image(tmp_path / "8-bit.png", exif=exif)))


def test_transparent_image_is_rejected_for_jpeg_output(run_failing_cli, tmp_path):
    Image.new("RGBA", (8, 8), (9, 9, 9, 100)).save(tmp_path / "in.png")
    assert "transparency" in run_failing_cli("remove", tmp_path / "in.png", tmp_path / "new" / "out.jpg")


@pytest.mark.parametrize("suffix", [".heic", ".jpg"])
def test_heic_is_oriented_and_keeps_its_profile_and_exif(run_cli, tmp_path, suffix):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "A phone"})
    Image.fromarray(np.rot90(make_shadow_image())).save(
        tmp_path / "IMG.HEIC", exif=exif.tobytes(), icc_profile=PROFILE, quality=95
    )
    run_cli("remove", tmp_path / "IMG.HEIC", tmp_path / f"out{suffix}")
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert image.info["icc_profile"] == PROFILE
        assert image.getexif()[0x010F] == "A phone"
        assert compute_psnr_gain(np.asarray(ImageOps.exif_transpose(image))) > 6


def test_10_bit_heic_keeps_its_bit_depth(run_cli, tmp_path):
    pillow_heif.from_bytes("RGB;16", (160, 96), (make_shadow_image() * np.uint16(257)).tobytes()).save(
        tmp_path / "in.heic", quality=95
    )
    run_cli("remove", tmp_path / "in.heic", tmp_path / "out.heic")
    assert pillow_heif.open_heif(tmp_path / "out.heic").info["bit_depth"] == 10
    assert compute_psnr_gain(read_rgb(tmp_path / "out.heic")) > 6


def test_16_bit_tiff_keeps_its_exif(run_cli, tmp_path):
    exif = Image.Exif()
    exif.update({0x010F: "A camera", 0x8769: {0x9003: "2020:01:02 03:04:05"}})
    pixels = make_shadow_image() * np.uint16(251)
    write_image(DecodedImage(pixels, {"exif": exif.tobytes(), "icc_profile": PROFILE}, {}), tmp_path / "in.png")
    run_cli("remove", tmp_path / "in.png", tmp_path / "middle.tif", "--strength", 0)
    run_cli("remove", tmp_path / "middle.tif", tmp_path / "out.tif", "--strength", 0)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        tags = {tag.name: tag.value for tag in file.pages[0].tags}
        assert np.array_equal(file.asarray(), pixels)
    assert tags["Make"] == "A camera"
    assert tags["InterColorProfile"] == PROFILE
    assert tags["ExifTag"]["DateTimeOriginal"] == "2020:01:02 03:04:05"

"""Classify a file as an image or a video by its content, where its extension is not enough."""

from contextlib import suppress
from pathlib import Path

from unshade.errors import MediaError
from unshade.media.file_types import IMAGE_FORMATS, IMAGE_SUFFIXES, VIDEO_SUFFIXES, check_input
from unshade.media.image_formats.tiff import is_tiff
from unshade.media.image_io import ANIMATED_FORMATS, has_animation, open_image

ANIMATED_SUFFIXES = frozenset(suffix for name in ANIMATED_FORMATS for suffix in IMAGE_FORMATS[name])
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"}
)
"""Camera raw files. They open as TIFF or MP4, but only their previews would be decoded."""


def is_animated(path: Path) -> bool:
    """Return True if `path` has the extension of a PNG, WebP or AVIF image, and several frames."""
    return path.suffix.lower() in ANIMATED_SUFFIXES and _read_image_header(path)[1]


def detect_media_suffix(path: Path) -> str | None:
    """Classify a file by its extension, or by its content if the extension is unknown.

    Args:
        path: the file. If it has a known extension, it need not be readable.

    Returns:
        For a single image, an extension of its format; for a video or an animated image, one in `VIDEO_SUFFIXES`;
        otherwise None.
    """
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        return ".apng" if is_animated(path) else suffix
    if suffix in RAW_SUFFIXES:
        return None
    image_format, has_several_frames = _read_image_header(path)
    if image_format and not has_several_frames:
        return IMAGE_FORMATS[image_format][0]
    return ".mp4" if has_several_frames or read_codec_name(path) else None


def has_transparent_first_frame(path: Path) -> bool:
    """Return True if `path` is a GIF or an animated image whose first frame is not opaque."""
    try:
        check_input(path)
        with open_image(path, (*ANIMATED_FORMATS, "GIF")) as image:
            return image.has_transparency_data and any(image.convert("RGBA").getchannel("A").histogram()[:255])
    except Exception:  # The job that reads the file reports its error.
        return False


def _read_image_header(path: Path) -> tuple[str | None, bool]:
    """Return the key in `IMAGE_FORMATS`, or None, and whether the image is animated."""
    try:
        check_input(path)
        if is_tiff(path):
            return "TIFF", False
        with open_image(path) as image:
            return "JPEG" if image.format == "MPO" else image.format, has_animation(image)
    except Exception:  # The job that reads the file reports its error.
        return None, False


def read_codec_name(path: Path) -> str | None:
    """Return FFmpeg's name for the codec of the video track in `path`, or None if there is no such track."""
    from av.stream import Disposition

    from unshade.media.video_reader import open_container

    with suppress(MediaError), open_container(path) as container:
        for track in container.streams.video:
            context = track.codec_context
            if context and context.width and Disposition.attached_pic not in track.disposition:
                return context.codec.canonical_name
    return None

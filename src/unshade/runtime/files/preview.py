"""Draw a sheet of frames from across a clip, each before and after its correction."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from unshade.core.atomic import atomic_output, check_output
from unshade.core.types import UIntArray
from unshade.errors import ConfigError
from unshade.media.av_frames import get_quarter_turns
from unshade.media.file_types import IMAGE_SUFFIXES, check_input
from unshade.media.frame_images import ImageBuilder, convert_for_image_output, interleave_planes
from unshade.media.frame_sampler import sample_frames
from unshade.media.image_io import DecodedImage, read_rgb, write_image
from unshade.media.pillow_images import open_image_frame, rescale_samples
from unshade.media.probe import detect_media_suffix
from unshade.media.sequence_patterns import is_pattern, list_sequence_files
from unshade.runtime.files.convert import create_job_stream
from unshade.runtime.files.jobs import Job, list_mask_paths
from unshade.runtime.files.options import ConversionOptions
from unshade.runtime.files.sources import open_source
from unshade.runtime.files.stages import create_frame_task, finish_frame_task
from unshade.runtime.remover import Remover
from unshade.runtime.stream import Stream

CELL_SIZE = 640
"""The greatest width and height of a frame on the sheet."""
CAPTION_HEIGHT = 24
PAIR_GAP = 12
MAX_FRAME_COUNT = 48
BACKGROUND = (24, 24, 24)
Pair = tuple[str, Image.Image]
"""A caption, and the input and the result side by side."""


def write_preview(
    source: Path, destination: Path, options: ConversionOptions, frame_count: int, load_remover: Callable[[], Remover]
) -> int:
    """Write a preview sheet.

    Args:
        source: a video, an image, or an image sequence as a pattern or a directory.
        destination: the image to write.
        options: the settings to preview.
        frame_count: the number of frames to draw.
        load_remover: returns the model. It is called after the paths have been checked.

    Returns:
        The number of frames that were drawn, which is lower for a short clip.

    Raises:
        UnshadeError: an argument is invalid, `source` cannot be read, or `destination` cannot be written.
    """
    if not 1 <= frame_count <= MAX_FRAME_COUNT:
        raise ConfigError(f"`frames` must be from 1 to {MAX_FRAME_COUNT}, got {frame_count}")
    if destination.suffix.lower() not in IMAGE_SUFFIXES:
        raise ConfigError(f"{destination}: a preview is an image, so its name must end in .jpg, .png or the like")
    if source.is_dir() or (is_pattern(source) and not source.exists()):
        job = Job(source, destination, frames=tuple(list_sequence_files(source)))
    else:
        check_input(source)
        job = Job(source, destination)
    protected = [source, *job.frames, *list_mask_paths(job, options)]
    check_output(destination, overwrite=options.overwrite, protected=protected)
    stream = create_job_stream(load_remover(), replace(job, is_image=True), options)
    is_image = not job.frames and detect_media_suffix(source) in IMAGE_SUFFIXES
    pairs = [_draw_image(stream, source)] if is_image else list(_draw_frames(stream, job, options, frame_count))
    with atomic_output(destination, overwrite=options.overwrite) as path:
        write_image(DecodedImage(np.asarray(_arrange_pairs(pairs)), {}, {}), path)
    return len(pairs)


def format_time(seconds: float) -> str:
    """Return `seconds` as HH:MM:SS.mmm, rounded down so that `start` selects the frame at that time."""
    minutes, milliseconds = divmod(math.floor(max(0, seconds) * 1000 + 1e-6), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _draw_image(stream: Stream, source: Path) -> Pair:
    original = read_rgb(source)
    result = original.copy()
    with open_image_frame(result) as frame:
        stream.process_in_place(frame)
    return "", _resize_pair(np.hstack([original, result]), 1)


def _draw_frames(stream: Stream, job: Job, options: ConversionOptions, frame_count: int) -> Iterator[Pair]:
    with open_source(job, options) as source:
        builder = ImageBuilder(source)
        quarter_turns = get_quarter_turns(source.get_display_matrix())
        pixel_ratio = float(source.get_sample_aspect_ratio(source.first) or 1) ** (-1 if quarter_turns % 2 else 1)
        for seconds, frame in sample_frames(source, frame_count):
            task = create_frame_task(convert_for_image_output(frame), quarter_turns, "result")
            original = builder.orient_pixels(interleave_planes(task.payload.corrected)).copy()
            task.frame_index = round(seconds * source.rate)
            stream.reset()
            stream.process_task(task)
            result = builder.orient_pixels(interleave_planes(finish_frame_task(task).frame))
            yield format_time(seconds), _resize_pair(np.hstack([original, result]), pixel_ratio)


def _resize_pair(pixels: UIntArray, pixel_ratio: float) -> Image.Image:
    """Scale two frames that are side by side to square pixels, and down to `CELL_SIZE` each."""
    width = pixels.shape[1] / 2 * pixel_ratio
    scale = min(1, CELL_SIZE / max(width, len(pixels)))
    size = (2 * max(1, round(width * scale)), max(1, round(len(pixels) * scale)))
    resized = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), pixels.dtype)
    return Image.fromarray(rescale_samples(resized, 8 * pixels.itemsize, 8)).convert("RGB")


def _arrange_pairs(pairs: list[Pair]) -> Image.Image:
    """Lay the pairs out row by row, in the number of columns that brings the sheet nearest to a screen's shape."""
    column_stride = max(image.width for _, image in pairs) + PAIR_GAP
    row_stride = max(image.height for _, image in pairs) + CAPTION_HEIGHT
    column_count = min(len(pairs), max(1, round(math.sqrt(16 / 9 * len(pairs) * row_stride / column_stride))))
    row_count = math.ceil(len(pairs) / column_count)
    sheet = Image.new("RGB", (column_count * column_stride - PAIR_GAP, row_count * row_stride), BACKGROUND)
    drawing = ImageDraw.Draw(sheet)
    for index, (caption, image) in enumerate(pairs):
        left = index % column_count * column_stride
        top = index // column_count * row_stride
        drawing.text((left + 4, top + 3), f"{caption} before".strip(), "white", font_size=16)
        drawing.text((left + image.width // 2 + 4, top + 3), "after", "white", font_size=16)
        sheet.paste(image, (left, top + CAPTION_HEIGHT))
    return sheet

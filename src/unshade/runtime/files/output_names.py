"""Name the outputs that the caller does not, and check the names of passes."""

from pathlib import Path

from unshade.errors import ConfigError
from unshade.media.file_types import IMAGE_SUFFIXES, MUXERS
from unshade.media.passes import GAIN_SUFFIXES, PassName
from unshade.media.probe import has_transparent_first_frame, read_codec_name
from unshade.media.sequence_patterns import is_pattern
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import ConversionOptions

CODEC_SUFFIXES = {"prores": ".mov", "dnxhd": ".mov", "ffv1": ".mkv", "rawvideo": ".nut"}
"""The usual container of each codec whose usual container is not MP4."""
SPECIALISED_SUFFIXES = (".mxf", ".nut", ".y4m")
"""Containers that few players open, which are kept only for a codec in `CODEC_SUFFIXES`."""


def choose_output_suffix(source: Path, media_suffix: str | None, options: ConversionOptions) -> str:
    """Choose the extension of an input's result.

    Args:
        source: the input.
        media_suffix: its result from `detect_media_suffix`.
        options: the settings of the run.

    Returns:
        For a video, `options.suffix` if that is set. Otherwise the source's own extension if that format can hold the
        result, or else one that can.
    """
    suffix = source.suffix.lower()
    if media_suffix in IMAGE_SUFFIXES:
        return source.suffix if suffix == media_suffix else media_suffix
    if options.suffix:
        return options.suffix
    muxer = MUXERS.get(suffix)
    if not options.codec and suffix not in SPECIALISED_SUFFIXES:
        return source.suffix if muxer else ".webm" if has_transparent_first_frame(source) else ".mp4"
    # Imported here, so that converting an image does not load FFmpeg.
    from unshade.media.codecs import CONTAINER_CODECS, find_encoder_name, find_intermediate_codec, get_codec_name

    codec = options.codec or find_intermediate_codec(read_codec_name(source), options.crf, options.preset) or "h264"
    encoder_name = find_encoder_name(codec)
    codec_name = get_codec_name(encoder_name) if encoder_name else codec
    is_usual_container = suffix not in SPECIALISED_SUFFIXES or codec_name in CODEC_SUFFIXES
    if muxer and codec_name in CONTAINER_CODECS[muxer] and is_usual_container:
        return source.suffix
    return CODEC_SUFFIXES.get(codec_name, ".mp4")


def plan_passes(
    job: Job, output_directory: Path | None, options: ConversionOptions
) -> tuple[tuple[PassName, Path], ...]:
    """List the compositing passes of a job.

    Args:
        job: the job.
        output_directory: the directory of a batch's results, whose layout the passes mirror; otherwise None.
        options: the settings of the run.

    Returns:
        The value of `Job.passes`.

    Raises:
        ConfigError: a pass's path does not suit the job.
    """
    requested: dict[PassName, Path | None] = {"matte": options.matte_output, "gain": options.gain_output}
    passes = []
    for name, path in requested.items():
        if path is None:
            continue
        if output_directory:
            if not path.is_dir() and (path.exists() or path.suffix.lower() in (*IMAGE_SUFFIXES, *MUXERS)):
                raise ConfigError(f"{path}: for a directory or several inputs, `{name}_output` must be a directory")
            path /= job.destination.relative_to(output_directory)
            suffix = ".png" if job.is_image else ".mkv" if name == "gain" else path.suffix
            if path.suffix.lower() != suffix.lower():
                path = path.with_name(path.name + suffix)
        else:
            _check_pass_path(name, path, job)
        passes.append((name, path))
    return tuple(passes)


def _check_pass_path(name: PassName, path: Path, job: Job) -> None:
    image_suffixes = [suffix for suffix in sorted(IMAGE_SUFFIXES) if name == "matte" or suffix in GAIN_SUFFIXES]
    video_suffixes = [suffix for suffix in MUXERS if name == "matte" or suffix in GAIN_SUFFIXES]
    suffix = path.suffix.lower()
    if job.is_image and suffix not in image_suffixes:
        raise ConfigError(f"{path}: for an image, `{name}_output` must end in one of {' '.join(image_suffixes)}")
    if not (job.is_image or suffix in video_suffixes or (suffix in image_suffixes and is_pattern(path))):
        raise ConfigError(
            f"{path}: for a video, `{name}_output` must end in {' '.join(video_suffixes)}, "
            f"or be frames as NAME%04d with one of {' '.join(image_suffixes)}"
        )

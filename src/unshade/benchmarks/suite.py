"""Run every benchmark case that the options of `unshade bench` select."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from unshade.benchmarks.clips import generate_synthetic_frames, write_clip
from unshade.benchmarks.speed import (
    AV_FORMATS,
    BUFFERED_FRAME_COUNT,
    BenchmarkCase,
    BenchmarkResult,
    BenchmarkTarget,
    measure_case,
)
from unshade.benchmarks.targets import list_targets
from unshade.core.types import Size
from unshade.errors import ConfigError
from unshade.media.video_reader import read_frames

DEFAULT_SIZES = ((224, 224), (640, 480), (1280, 720), (1920, 1080), (3840, 2160))
DEFAULT_PIXEL_FORMATS = ("i420", "nv12", "rgb")
SCOPES = ("network", "frame", "stream", "pipeline")
CLIP_PIXEL_BUDGET = 90 * 1920 * 1080
"""The pixel count of all of a clip's frames together, which sets its default length."""
MAX_CLIP_FRAMES = 300


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    """The cases to measure, which are every combination of the sequences. An empty sequence selects its default.

    Attributes:
        models: Bundled models, ONNX files, training runs or presets.
        backends: As for `list_targets`.
        modes: As for `list_targets`.
        precisions: As for `list_targets`.
        sizes: The width and height of the frames.
        scopes: Values from `SCOPES`.
        pixel_formats: Keys of `AV_FORMATS`, for the `frame` and `stream` scopes.
        threads: The thread count of the network and of OpenCV.
        clip_path: A video to scale to each size, instead of the synthetic clip.
        frame_count: The maximum length of the clip in the `pipeline` scope.
        seconds: How long to time each case of the other scopes.

    Raises:
        ConfigError: If a scope or a pixel format is unknown.
    """

    models: Sequence[str] = ()
    backends: Sequence[str] = ()
    modes: Sequence[str] = ()
    precisions: Sequence[str] = ()
    sizes: Sequence[Size] = ()
    scopes: Sequence[str] = ()
    pixel_formats: Sequence[str] = ()
    threads: int | None = None
    clip_path: Path | None = None
    frame_count: int | None = None
    seconds: float

    def __post_init__(self) -> None:
        _check_choices("pixel_format", self.pixel_formats, tuple(AV_FORMATS))
        _check_choices("scope", self.scopes, SCOPES)


def run_benchmarks(options: BenchmarkOptions, on_result: Callable[[BenchmarkResult], None]) -> list[BenchmarkResult]:
    """Export the models that need it, and then measure each case.

    Args:
        options: The cases to measure.
        on_result: Called with each result as soon as it is measured.

    Returns:
        The results, ordered by target, size, scope and pixel format.

    Raises:
        UnshadeError: If a model, a backend or the clip cannot be loaded.
    """
    results = []
    with TemporaryDirectory(prefix="unshade-") as directory_name:
        temporary_directory = Path(directory_name)
        targets = []
        for model in options.models or ["swift"]:
            targets += list_targets(
                model,
                temporary_directory,
                backends=options.backends,
                modes=options.modes,
                precisions=options.precisions,
                threads=options.threads,
            )
        for target in targets:
            for case in _generate_cases(target, options, temporary_directory):
                results.append(measure_case(case))
                on_result(results[-1])
    return results


def _check_choices(option_name: str, values: Sequence[str], choices: Sequence[str]) -> None:
    for value in values:
        if value not in choices:
            raise ConfigError(f"`{option_name}` {value}: choose from {', '.join(choices)}")


def _generate_cases(target: BenchmarkTarget, options: BenchmarkOptions, directory: Path) -> Iterator[BenchmarkCase]:
    # A whole clip would take hours with the papers' models, so they are timed in that scope only on request.
    is_real_time = target.name == "swift" and target.mode == "scaled"
    scopes = options.scopes or (SCOPES if is_real_time else ("network", "frame"))
    for size in options.sizes or DEFAULT_SIZES:
        frame_count = BUFFERED_FRAME_COUNT
        if "pipeline" in scopes:
            frame_count = options.frame_count or min(MAX_CLIP_FRAMES, CLIP_PIXEL_BUDGET // (size[0] * size[1]) + 8)
        clip_path = _prepare_clip(options.clip_path, size, frame_count, directory)
        for scope in scopes:
            has_format = scope in ("frame", "stream")
            for pixel_format in (options.pixel_formats or DEFAULT_PIXEL_FORMATS) if has_format else (None,):
                yield BenchmarkCase(
                    target=target,
                    clip_path=clip_path,
                    size=size,
                    scope=scope,
                    pixel_format=pixel_format,
                    seconds=options.seconds,
                )


def _prepare_clip(source_path: Path | None, size: Size, frame_count: int, directory: Path) -> Path:
    """Encode `source_path`, or the synthetic clip, into `directory`, unless an earlier case has done so."""
    clip_path = directory / f"{size[0]}x{size[1]}-{frame_count}.mp4"
    if not clip_path.exists():
        frames = (
            islice(read_frames(source_path), frame_count)
            if source_path
            else generate_synthetic_frames(size, frame_count)
        )
        write_clip(frames, size, clip_path)
    return clip_path

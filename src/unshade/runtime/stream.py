"""A stream of frames from one camera or file."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing

import numpy as np

from unshade.core.frame import Frame
from unshade.core.masks import MaskSource, binarise_mask, check_mask_shape, check_mask_use
from unshade.core.pixel_formats import copy_array, split_planes, wrap_frame
from unshade.core.types import BoolMask, FloatArray, UIntArray
from unshade.errors import ConfigError
from unshade.runtime.backends.base import Backend
from unshade.runtime.frame_task import FrameTask, Payload
from unshade.runtime.pipeline.base import Pipeline
from unshade.runtime.pipeline.scaled import ScaledPipeline
from unshade.runtime.pipeline.tiled import TiledPipeline
from unshade.runtime.processor import FrameJob, FrameProcessor
from unshade.runtime.regions import Regions
from unshade.runtime.scheduler import FrameScheduler
from unshade.runtime.statistics import (
    BackendDescription,
    LatencyHistogram,
    StageTimer,
    StreamReport,
    build_speed_report,
)

MAX_STRENGTH = 2.0
MODES: dict[str, type[Pipeline]] = {ScaledPipeline.name: ScaledPipeline, TiledPipeline.name: TiledPipeline}


def check_mode(mode: str) -> str:
    """Validate a mode's name, and return it.

    Args:
        mode: The name.

    Raises:
        ConfigError: If `mode` is not a key of `MODES`.
    """
    if mode not in MODES:
        raise ConfigError(f"{mode}: no such mode; choose from {', '.join(MODES)}")
    return mode


def check_strength(strength: float) -> float:
    """Validate a strength, and return it as a float.

    Args:
        strength: The factor applied to the log gain.

    Raises:
        ConfigError: If `strength` is NaN or is outside 0..`MAX_STRENGTH`.
    """
    if not 0 <= strength <= MAX_STRENGTH:
        raise ConfigError(f"`strength` must be from 0 to {MAX_STRENGTH:g}, got {strength}")
    return float(strength)


class Stream:
    """Corrects the frames of one source in order, with a temporal filter. Use it from one thread at a time.

    Args:
        backend: The loaded model.
        strength: The initial value of the `strength` property.
        mode: "scaled" or "tiled".
        masks: The source of masks for frames that are passed without one.
        regions: Where the correction applies; by default, everywhere.
        threads: The most frames that are processed at once.
        skip_idle: Whether a frame that differs from the last only by noise reuses its prediction.
        is_single_image: Whether the stream is for one image, for which compiling a kernel or graph is too slow.

    Attributes:
        frame_index: The next frame's index in its source, which is passed to `masks` and `regions`.

    Raises:
        ConfigError: If `strength` or `mode` is invalid.
    """

    def __init__(
        self,
        backend: Backend,
        strength: float = 1.0,
        *,
        mode: str = "scaled",
        masks: MaskSource | None = None,
        regions: Regions | None = None,
        threads: int = 1,
        skip_idle: bool = True,
        is_single_image: bool = False,
    ) -> None:
        self.backend = backend
        self.mode = check_mode(mode)
        self.strength = strength
        self.frame_index = 0
        self.threads = threads
        self._mask_source = masks
        self._regions = regions
        self._last_matte: FloatArray | None = None
        self._processor = FrameProcessor(backend, MODES[mode], skips_idle=skip_idle, is_single_image=is_single_image)
        self._scheduler = FrameScheduler(self._processor, threads)

    @property
    def latencies(self) -> LatencyHistogram:
        """The time spent on each frame, which excludes time in a queue."""
        return self._processor.counters.latencies

    @property
    def stages(self) -> StageTimer:
        """The duration of each stage of the pipeline."""
        return self._processor.stages

    @property
    def strength(self) -> float:
        """The amount of correction: 0 is none, 1 is the model's, and 2 is the maximum.

        It may be set between frames. A value outside that range raises `ConfigError`.
        """
        return self._strength

    @strength.setter
    def strength(self, strength: float) -> None:
        self._strength = check_strength(strength)

    @property
    def matte(self) -> FloatArray | None:
        """The last frame's matte at the network's input size, from 0 (lit) to 1 (shadow).

        It is None before the first frame, after `reset`, and in the tiled mode.
        """
        return None if self._last_matte is None else self._last_matte.copy()

    def process(
        self,
        frame: UIntArray,
        pixel_format: str = "rgb",
        *,
        matrix: str | None = None,
        full_range: bool | None = None,
        mask: object = None,
    ) -> UIntArray:
        """Remove the shadows from the next frame.

        Args:
            frame: uint8 samples; RGB and grey may be uint16. It is not modified.
            pixel_format: rgb or bgr (h, w, 3); rgba or bgra (h, w, 4); gray (h, w); i420, nv12 or nv21
                (h * 3 // 2, w); yuy2 or uyvy (h, w, 2).
            matrix: bt601, bt709 or bt2020. The default is bt709 for HD frames and bt601 for smaller ones.
            full_range: Whether luma spans 0..255. By default YUV is limited-range and grey is full-range.
            mask: For a model that takes one, an array or a Pillow image of the frame's aspect ratio, white in shadow.

        Returns:
            A new array with the shape and dtype of `frame`.

        Raises:
            TypeError: If `frame` or `mask` has an unsupported type or dtype.
            ConfigError: If `pixel_format` or `matrix` is unknown, `frame` has the wrong shape or is too large, or
                `mask` is missing, unused or of the wrong shape.
            BackendError: If the GPU fails to build or run the graph.
        """
        task = _copy_to_task(frame, pixel_format, matrix=matrix, full_range=full_range)
        task.mask = None if mask is None else binarise_mask(mask)
        self.process_task(task)
        return task.payload

    def process_frames(
        self,
        frames: Iterable[UIntArray],
        pixel_format: str = "rgb",
        *,
        matrix: str | None = None,
        full_range: bool | None = None,
        look_ahead: bool = False,
    ) -> Iterator[UIntArray]:
        """Remove the shadows from frames, several at once, with a core each. It is faster than `process`.

        Args:
            frames: Frames as for `process`. Each is copied before the next is read, so its memory may be reused.
            pixel_format: As for `process`.
            matrix: As for `process`.
            full_range: As for `process`.
            look_ahead: Whether to steady the brightness from up to 12 later frames, as `unshade remove` does.

        Yields:
            The results in order; without `look_ahead`, those of `process`. It reads `threads` + 1 frames ahead.

        Raises:
            Whatever `frames` or `process` raises, after the results of the earlier frames.
        """
        tasks = (_copy_to_task(frame, pixel_format, matrix=matrix, full_range=full_range) for frame in frames)
        for task in self.process_tasks(tasks, look_ahead=look_ahead):
            yield task.payload

    def process_in_place(self, frame: Frame, *, show_matte: bool = False, mask: BoolMask | None = None) -> None:
        """Correct the next frame in place.

        Args:
            frame: A frame with writable planes.
            show_matte: Whether to overwrite the frame with its matte instead.
            mask: A mask in the orientation of the planes.

        Raises:
            ConfigError: If the mask is missing, unused or of the wrong shape.
        """
        self.process_task(FrameTask(frame, None, mask=mask, show_matte=show_matte))

    def process_task(self, task: FrameTask[Payload]) -> None:
        """Run a task on the calling thread, with every core. It waits for the analysis of submitted tasks.

        Raises:
            ConfigError: If a mask or region is missing, unused or of the wrong shape.
        """
        self._processor.run_job(self._create_job(task, is_concurrent=False))
        self._last_matte = task.matte

    def submit_task(self, task: FrameTask[Payload]) -> Future[FrameTask[Payload]]:
        """Start a task on one core. The caller limits the number in flight, usually to `threads`.

        Returns:
            The task, once it is finished. Tasks may finish out of order, and cannot be cancelled.

        Raises:
            ConfigError: If a mask or region is missing, unused or of the wrong shape.
        """
        return self._scheduler.submit_job(self._create_job(task, is_concurrent=True))

    def process_tasks(
        self, tasks: Iterable[FrameTask[Payload]], *, look_ahead: bool = False
    ) -> Generator[FrameTask[Payload], None, None]:
        """Do as `process_frames` does, in place. Closing the iterator waits for the tasks in flight."""
        jobs = (self._create_job(task, is_concurrent=True) for task in tasks)
        with closing(self._scheduler.run_jobs(jobs, look_ahead=look_ahead)) as finished_jobs:
            for job in finished_jobs:
                if job.task.frame:
                    self._last_matte = job.task.matte
                yield job.task

    def reset(self) -> None:
        """Discard the temporal filter's state, for example after a seek."""
        self._processor.reset()
        self._last_matte = None

    def reset_report(self) -> None:
        """Set the counts and durations of `report` to zero."""
        self._processor.reset_counters()

    def report(self) -> StreamReport:
        """Return the frame rate, latencies and stage durations, over the time spent processing frames."""
        counters = self._processor.counters
        report = build_speed_report(counters.latencies, counters.seconds)
        if counters.idle_count:
            report["fps"] = counters.compute_active_fps()
            report["meets_target"] = report["fps"] >= report["target_fps"]
        return {
            **report,
            "idle_frames": counters.idle_count,
            "stages_ms": self.stages.get_means(),
            **self.describe_backend(),
        }

    def describe_backend(self) -> BackendDescription:
        """Return the names of the architecture, the backend and the mode."""
        return {"model": self.backend.info.architecture, "backend": self.backend.name, "mode": self.mode}

    def _create_job(self, task: FrameTask[Payload], *, is_concurrent: bool) -> FrameJob:
        """Do the part of a task that depends on the order of frames and on the stream's current settings."""
        frame = task.frame
        if frame is None:
            return FrameJob(task)
        if task.frame_index is not None:
            self.frame_index = task.frame_index
        if task.mask is None and self._mask_source:
            task.mask = np.rot90(self._mask_source(self.frame_index), -frame.quarter_turns)
        check_mask_use(self.backend.info, has_mask=task.mask is not None)
        if task.mask is not None:
            check_mask_shape(task.mask, *frame.size)
        weights = self._regions.get_weights(frame, self.frame_index) if self._regions else None
        self.frame_index += 1
        return self._processor.create_job(task, self._strength, weights, is_concurrent=is_concurrent)


def _copy_to_task(
    frame: UIntArray, pixel_format: str, *, matrix: str | None, full_range: bool | None
) -> FrameTask[UIntArray]:
    result = copy_array(frame)
    pixel_format = str(pixel_format).lower()
    planes = split_planes(result, pixel_format)
    return FrameTask(wrap_frame(planes, pixel_format, matrix=matrix, full_range=full_range), result)

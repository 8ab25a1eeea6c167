"""The checks that `unshade doctor` runs."""

import platform
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from importlib.metadata import version

from unshade import __version__
from unshade.errors import BackendError, ModelError, require_extra

MIN_PSNR_GAIN_DB = 3


@dataclass(frozen=True)
class Check:
    """One line of the command's output.

    Attributes:
        name: The component.
        function: Returns a one-line description, or raises any exception if the component is unusable.
        is_required: Whether the core install needs the component, so that its failure fails the command.
    """

    name: str
    function: Callable[[], str]
    _: KW_ONLY
    is_required: bool


def _describe_system() -> str:
    return f"unshade {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"


def _check_libraries() -> str:
    from unshade.runtime.backends.import_check import check_onnxruntime_import

    check_onnxruntime_import()
    import av
    import cv2
    import numpy
    import onnxruntime
    import PIL

    return ", ".join(f"{module.__name__} {module.__version__}" for module in (numpy, cv2, av, PIL, onnxruntime))


def _check_encoders() -> str:
    import av

    from unshade.media.codecs import DEFAULTS

    encoder = av.CodecContext.create("libx264", "w")
    encoder.width = 64
    encoder.height = 64
    encoder.pix_fmt = "yuv420p"
    encoder.open()
    return ", ".join(name for name in DEFAULTS if name in av.codecs_available and "nvenc" not in name)


def _check_model() -> str:
    from unshade.data.synthesis.clip import SyntheticClip
    from unshade.evaluation.metrics import compute_psnr
    from unshade.runtime.remover import Remover

    remover = Remover()
    clip = SyntheticClip(320, 180)
    input_image = clip.render_frame(0)
    target = clip.render_frame(0, shadows=False)
    psnr_gain = compute_psnr(remover.remove(input_image), target) - compute_psnr(input_image, target)
    if psnr_gain < MIN_PSNR_GAIN_DB:
        raise ModelError(f"swift gains only {psnr_gain:.1f} dB on a synthetic shadow; reinstall Unshade")
    return f"swift on {remover.backend.name} gains {psnr_gain:.1f} dB on a synthetic shadow"


def _measure_speed() -> str:
    from unshade.benchmarks.clips import generate_synthetic_frames
    from unshade.benchmarks.timing import time_calls
    from unshade.core.parallel import count_available_cpus
    from unshade.runtime.constants import TARGET_FPS
    from unshade.runtime.remover import Remover

    frames = [frame.to_ndarray(format="yuv420p") for frame in generate_synthetic_frames((1920, 1080), 2)]
    stream = Remover().stream()
    latencies = time_calls(lambda frame: stream.process(frame, "i420"), frames, seconds=0.5)
    fps = latencies.count / latencies.seconds
    return f"{fps:.0f} FPS at 1080p on {count_available_cpus()} cores; the target is {TARGET_FPS:g}"


def _check_gstreamer() -> str:
    from unshade.runtime.live.gst import Gst
    from unshade.runtime.live.sinks.h264 import find_encoder

    return f"{Gst.version_string()}; records with {find_encoder().label}"


def _check_ros() -> str:
    from unshade.runtime.live import ros

    return f"rclpy with {ros.get_middleware_name()}"


def _check_gpu() -> str:
    from unshade.runtime.backends.base import get_gpu_name

    if (name := get_gpu_name()) is None:
        raise BackendError("no NVIDIA GPU was detected")
    return name


def _check_construct_extra() -> str:
    with require_extra("construct"):
        return ", ".join(f"{name} {version(name)}" for name in ("openai", "scikit-image"))


def _check_train_extra() -> str:
    with require_extra("train"):
        return ", ".join(f"{name} {version(name)}" for name in ("torch", "lightning", "timm", "onnx"))


CHECKS = (
    Check("system", _describe_system, is_required=True),
    Check("libraries", _check_libraries, is_required=True),
    Check("encoders", _check_encoders, is_required=True),
    Check("model", _check_model, is_required=True),
    Check("speed", _measure_speed, is_required=True),
    Check("gpu", _check_gpu, is_required=False),
    Check("live", _check_gstreamer, is_required=False),
    Check("ros", _check_ros, is_required=False),
    Check("construct", _check_construct_extra, is_required=False),
    Check("training", _check_train_extra, is_required=False),
)

"""Check each GPU backend's output and speed: `python -m unshade.benchmarks.gpu [REPORT.json]`.

The PyTorch backend's checks need only torch, NumPy and OpenCV. A check whose library is missing is reported as skipped.
With no GPU, it does a CPU dry run on small frames.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

import cv2
import torch

from unshade.benchmarks.timing import time_calls, time_frames_in_flight
from unshade.core.atomic import write_text
from unshade.core.types import Size
from unshade.data.synthesis.clip import SyntheticClip
from unshade.errors import UnshadeError
from unshade.models.base import Model, randomise_zero_parameters
from unshade.models.prior_fusion import FusionSettings, PriorFusion
from unshade.models.shadowformerpp import ShadowFormerPP, ShadowFormerSettings
from unshade.runtime.backends import Backend, open_backend
from unshade.runtime.backends.torch import EagerTorchBackend, TorchBackend
from unshade.runtime.model_paths import resolve_model_path
from unshade.runtime.stream import Stream

HAS_GPU = torch.cuda.is_available()
VIDEO_SIZE = (1920, 1080) if HAS_GPU else (96, 64)
TIMING_SECONDS = 2.0 if HAS_GPU else 0.01
MIN_PARITY_DB = 42.0
"""The minimum PSNR against eager float32 with the CPU pipeline, which downsamples a frame slightly differently."""
THREAD_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class SpeedGoal:
    """A frame rate for an H100, from host memory to host memory: in FPS, or as a speed-up over eager float32."""

    size: Size
    mode: str = "scaled"
    fps: float = 0.0
    speedup: float = 0.0


class CheckResult(TypedDict, total=False):
    """One row of the report. `skipped` and `failed` have the reason, and are absent if the check passed."""

    backend: str
    model: str
    size: str
    mode: str
    fps: float
    in_flight_fps: float
    eager_fps: float
    goal_fps: int
    parity_db: float
    skipped: str
    failed: str


def _load_swift() -> Model:
    from unshade.models.checkpoint import load_checkpoint  # It needs safetensors, which may be missing.

    return load_checkpoint(resolve_model_path("swift", ".safetensors"))


def _build_shadowformer() -> Model:
    if HAS_GPU:
        settings = ShadowFormerSettings(needs_mask=False)
    else:
        settings = ShadowFormerSettings(needs_mask=False, side=64, layers=1)
    torch.manual_seed(0)
    return randomise_zero_parameters(ShadowFormerPP(settings))


def _build_prior_fusion() -> Model:
    if HAS_GPU:
        settings = FusionSettings(needs_mask=False, side=512, pyramid_width=10).with_random_priors()
    else:
        settings = FusionSettings(
            needs_mask=False,
            side=128,
            width=4,
            semantic="random-tiny",
            semantic_side=56,
            depth="random-tiny",
            depth_side=56,
        )
    torch.manual_seed(0)
    return randomise_zero_parameters(PriorFusion(settings))


MODEL_FACTORIES: dict[str, Callable[[], Model]] = {
    "swift": _load_swift,
    "shadowformerpp-mf": _build_shadowformer,
    "pf-mf": _build_prior_fusion,
}
SPEED_GOALS = {
    "swift": [SpeedGoal(size=VIDEO_SIZE, fps=1000)],
    "shadowformerpp-mf": [
        SpeedGoal(size=(224, 224), fps=500),
        SpeedGoal(size=VIDEO_SIZE, fps=94),
        SpeedGoal(size=VIDEO_SIZE, mode="tiled", fps=94),
    ],
    "pf-mf": [SpeedGoal(size=(512, 512), speedup=4)],
}


def _measure_backend(backend: Backend, goal: SpeedGoal) -> tuple[Any, float, float]:
    """Return the output for the second frame, which includes the temporal filter, and the FPS of both APIs."""
    clip = SyntheticClip(*goal.size)
    stream = Stream(backend, mode=goal.mode, threads=THREAD_COUNT, skip_idle=False)
    frames: list[Any] = [cv2.cvtColor(clip.render_frame(index), cv2.COLOR_RGB2YUV_I420) for index in range(4)]
    outputs = [stream.process(frame, "i420") for frame in frames[:2]]
    latencies = time_calls(lambda frame: stream.process(frame, "i420"), frames, TIMING_SECONDS)
    in_flight_report = time_frames_in_flight(stream, frames, "i420", TIMING_SECONDS)
    return outputs[1], latencies.count / latencies.seconds, in_flight_report["fps"]


@cache
def _measure_reference(model_name: str, goal: SpeedGoal) -> tuple[Any, float, float]:
    return _measure_backend(EagerTorchBackend(MODEL_FACTORIES[model_name](), THREAD_COUNT), goal)


def _create_backend(backend_name: str, model_name: str, temporary_directory: Path) -> Backend:
    if backend_name == "torch":
        backend = TorchBackend(MODEL_FACTORIES[model_name](), THREAD_COUNT)
        backend.on_gpu = True  # Run the whole frame pipeline in PyTorch, in a CPU dry run too.
        return backend
    from unshade.export.onnx import export_onnx

    onnx_path = temporary_directory / f"{model_name}.onnx"
    if not onnx_path.exists():
        export_onnx(MODEL_FACTORIES[model_name](), onnx_path, precision="fp16")
    return open_backend(backend_name, onnx_path, THREAD_COUNT)


def _check_model(backend_name: str, model_name: str, temporary_directory: Path) -> Iterator[CheckResult]:
    """Yield a result for each of the model's goals, or a single result if the backend cannot be created."""
    labels: CheckResult = {"backend": backend_name, "model": model_name}
    try:
        if backend_name != "torch":
            open_backend(backend_name, "swift", THREAD_COUNT)  # Detect a missing library before the slow export.
    except UnshadeError as error:
        yield {**labels, "skipped": str(error)}
        return
    try:
        backend = _create_backend(backend_name, model_name, temporary_directory)
    except ModuleNotFoundError as error:
        yield {**labels, "skipped": str(error)}
        return
    except UnshadeError as error:
        yield {**labels, "failed": str(error)}
        return
    for goal in SPEED_GOALS[model_name]:
        expected, eager_fps, _ = _measure_reference(model_name, goal)
        actual, fps, in_flight_fps = _measure_backend(backend, goal)
        parity_db = min(100.0, cv2.PSNR(actual, expected))
        result: CheckResult = {
            **labels,
            "size": "{}x{}".format(*goal.size),
            "mode": goal.mode,
            "fps": round(fps, 1),
            "in_flight_fps": round(in_flight_fps, 1),
            "eager_fps": round(eager_fps, 1),
            "goal_fps": math.ceil(goal.fps or goal.speedup * eager_fps),
            "parity_db": round(parity_db, 1),
        }
        if parity_db < MIN_PARITY_DB:
            result["failed"] = f"the PSNR against eager PyTorch's output is below {MIN_PARITY_DB:g} dB"
        yield result


def run_checks(report_path: Path | None) -> bool:
    """Check every model on every GPU backend, PyTorch first, and print each result.

    Args:
        report_path: A JSON file, which is rewritten after each result, or None.

    Returns:
        True if no check failed. A skipped check or a missed speed goal is not a failure.
    """
    device_name = torch.cuda.get_device_name() if HAS_GPU else "no GPU: a CPU dry run"
    print(f"{device_name}; torch {torch.__version__}")
    results = []
    with TemporaryDirectory(prefix="unshade-") as temporary_directory:
        for backend_name in ("torch", "tensorrt", "onnxruntime-cuda"):
            for model_name in MODEL_FACTORIES:
                for result in _check_model(backend_name, model_name, Path(temporary_directory)):
                    results.append(result)
                    print("  ".join(f"{key} {value}" for key, value in result.items()), flush=True)
                    if report_path:
                        write_text(report_path, json.dumps({"gpu": device_name, "results": results}, indent=2))
    return not any("failed" in result for result in results)


if __name__ == "__main__":
    has_passed = run_checks(Path(sys.argv[1]) if sys.argv[1:] else None)
    sys.exit(0 if has_passed else 1)

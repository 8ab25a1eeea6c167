"""`unshade engine`."""

from typing import Annotated

import typer

from unshade.cli.console import print_message, sanitise_line
from unshade.cli.options import ModeOption, Modes, parse_size
from unshade.errors import require_extra

LISTED_KEYS = ("name", "label", "precision", "gpu", "capability", "tensorrt")

engine = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Build, list and clear TensorRT engines.")


@engine.command("build")
def build_engines(
    model: Annotated[str, typer.Argument(metavar="NAME|FILE.onnx", help="A bundled or exported model.")] = "swift",
    *,
    size: Annotated[
        list[str] | None, typer.Option(metavar="WxH", help="A frame size (1920x1080); may be repeated.")
    ] = None,
    pixel_format: Annotated[str, typer.Option(help="i420, nv12, yuy2, rgb, bgr, rgba, bgra or gray.")] = "i420",
    matrix: Annotated[str | None, typer.Option(help="No effect: an engine serves every colour matrix.")] = None,
    full_range: Annotated[
        bool | None,
        typer.Option("--full-range/--limited-range", help="No effect: an engine serves both ranges."),
    ] = None,
    mode: ModeOption = Modes.scaled,
) -> None:
    """Build the engines that a model needs for frames of this format, before their first use."""
    from unshade.core.pixel_formats import allocate_planes, wrap_frame
    from unshade.runtime.backends.base import has_gpu, require_gpu
    from unshade.runtime.model_paths import resolve_model_path
    from unshade.runtime.stream import MODES

    frame_sizes = [parse_size(text) for text in size or ["1920x1080"]]
    path = resolve_model_path(model, ".onnx")
    pixel_format = pixel_format.lower()
    with require_extra("tensorrt"):
        from unshade.runtime.backends.cuda import describe_gpu
        from unshade.runtime.backends.tensorrt_builder import EngineBuilder, trt
        from unshade.runtime.ops.onnx_ops import OnnxModel

    if trt.__name__ == "tensorrt":  # Only TensorRT for RTX builds without a GPU.
        require_gpu("TensorRT")
    onnx_model = OnnxModel(path)
    builder = EngineBuilder(onnx_model, *(describe_gpu() if has_gpu() else ("no GPU", "any")))

    for frame_size in frame_sizes:
        planes = allocate_planes(pixel_format, frame_size)
        frame = wrap_frame(planes, pixel_format, matrix=matrix, full_range=full_range)
        spec = MODES[mode.value](onnx_model.info, frame).build_graph_spec()
        byte_count = len(builder.get_serialised_engine(onnx_model.trace(spec)))
        print_message(f"{path.name}, {spec.label}: {byte_count / 1e6:.1f} MB, built")
    if not has_gpu():
        print_message("This machine has no NVIDIA GPU, so --backend tensorrt cannot run here")


@engine.command("list")
def list_engines() -> None:
    """List the cached engines."""
    from unshade.runtime.backends.engine_cache import list_entries, read_header

    paths = list_entries(".engine")
    for path in paths:
        header = read_header(path)
        columns = dict.fromkeys(str(header.get(key, "damaged")) for key in LISTED_KEYS)
        typer.echo(sanitise_line("  ".join([*columns, f"{path.stat().st_size / 1e6:.1f} MB", str(path)])))
    if not paths:
        print_message("No engines are cached")


@engine.command("clear")
def clear_engines(
    *, timings: Annotated[bool, typer.Option("--timings", help="Clear the timing cache too.")] = False
) -> None:
    """Delete the cached engines. They are rebuilt when needed."""
    from unshade.runtime.backends.engine_cache import list_entries

    engine_paths = list_entries(".engine")
    for path in (*engine_paths, *(list_entries(".timings") if timings else ())):
        path.unlink(missing_ok=True)
    print_message(f"Deleted {len(engine_paths)} engines")

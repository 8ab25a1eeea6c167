"""`unshade ros`."""

import threading
from typing import Annotated

import typer

from unshade.cli.console import format_live_summary, print_message
from unshade.cli.options import (
    BackendOption,
    MaskOption,
    ModelOption,
    ModeOption,
    Modes,
    ReportOption,
    StrengthOption,
    TargetFpsOption,
    handle_interrupts,
)
from unshade.cli.regions import ExcludeOption, RegionOption
from unshade.errors import ConfigError
from unshade.runtime.constants import TARGET_FPS


def ros(
    context: typer.Context,
    *,
    strength: StrengthOption = 1.0,
    region: RegionOption = None,
    exclude: ExcludeOption = None,
    model: ModelOption = "swift",
    backend: BackendOption = "auto",
    mode: ModeOption = Modes.scaled,
    threads: Annotated[
        int | None, typer.Option(min=1, max=256, help="CPU threads for the model; by default one a core, up to 4.")
    ] = None,
    mask: MaskOption = None,
    target_fps: TargetFpsOption = TARGET_FPS,
    report: ReportOption = None,
) -> None:
    """Run a ROS 2 node: image_raw in, unshaded/image_raw out. Its parameters, after --ros-args, override these."""
    from unshade.runtime.live.ros import run_node
    from unshade.runtime.live.ros_settings import NodeSettings

    if context.args[:1] not in ([], ["--ros-args"]):
        raise ConfigError(f"{context.args[0]}: no such option; ROS's own arguments follow --ros-args")
    defaults = NodeSettings(
        model=model,
        backend=backend,
        mode=mode.value,
        threads=threads or 0,
        mask=str(mask or ""),
        region=region or "",
        exclude=exclude or "",
        report=str(report or ""),
        strength=strength,
        target_fps=target_fps,
    )
    stop_event = threading.Event()
    handle_interrupts(stop_event.set)
    node_report = run_node(defaults, context.args, stop_event=stop_event)
    print_message(*format_live_summary(node_report))
    if lost_count := node_report["frames_lost"]:
        print_message(f"The middleware lost {lost_count} more frames on their way to the node; see docs/ros.md")

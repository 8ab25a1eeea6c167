"""`unshade remove`."""

import atexit
import gc
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unshade.cli.console import format_latency, print_message
from unshade.cli.options import (
    BackendOption,
    DurationOption,
    MaskOption,
    ModelOption,
    ModeOption,
    Modes,
    OverwriteOption,
    RateOption,
    ReportOption,
    StartOption,
    StrengthOption,
    handle_interrupts,
)
from unshade.cli.regions import ExcludeOption, RegionOption
from unshade.core.atomic import discard_unfinished
from unshade.errors import ConfigError

if TYPE_CHECKING:
    from unshade.runtime.files.report import ConversionReport, Progress


def remove(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="IN... OUT",
            help="Videos, images, directories, a ROS bag or frames as NAME%04d.png; then the file or directory "
            "to write. - is a pipe.",
        ),
    ],
    *,
    strength: StrengthOption = 1.0,
    compare: Annotated[bool, typer.Option("--compare", help="Write before and after, side by side.")] = False,
    matte: Annotated[bool, typer.Option("--matte", help="Write the shadow matte instead: white is shadow.")] = False,
    matte_output: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write the matte, in the same run.")
    ] = None,
    gain_output: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write the gain that turns IN into OUT: 16-bit or EXR.")
    ] = None,
    region: RegionOption = None,
    exclude: ExcludeOption = None,
    start: StartOption = "0",
    duration: DurationOption = None,
    rate: RateOption = None,
    container: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="NAME", help="The container for a batch, or a pipe: nut, matroska, y4m, mpegts."
        ),
    ] = None,
    codec: Annotated[str | None, typer.Option(help="h264, hevc, vp9, av1, prores, dnxhr, ffv1 or rawvideo.")] = None,
    crf: Annotated[float | None, typer.Option(help="Quality; lower is better. 18 for h264.")] = None,
    preset: Annotated[
        str | None, typer.Option(help="Encoder speed (veryfast for h264), or a ProRes or DNxHR profile.")
    ] = None,
    encoder_option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An FFmpeg option for the video encoder; repeatable.")
    ] = None,
    model: ModelOption = "swift",
    backend: BackendOption = "auto",
    mode: ModeOption = Modes.scaled,
    mask: MaskOption = None,
    topic: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="In a ROS bag, correct only this topic. Repeatable.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Ray cluster with shared storage: HOST:PORT or auto.")
    ] = None,
    overwrite: OverwriteOption = False,
    report: ReportOption = None,
) -> None:
    """Remove the shadows from videos, images or directories."""
    from unshade.cli.progress import open_progress_bars
    from unshade.runtime.files.api import remove_file

    *sources, destination = paths
    if not sources:
        raise typer.BadParameter("OUT is missing")
    atexit.register(gc.freeze)  # The last collection of the libraries' objects takes longer than a photo does.
    handle_interrupts(_exit_immediately)
    try:
        with open_progress_bars(files="files/s", frames="FPS") as bars:

            def show_progress(progress: "Progress") -> None:
                if progress.total_files > 1:
                    bars["files"](progress.files, progress.total_files)
                if progress.frames > 1:
                    bars["frames"](progress.frames, progress.total_frames)

            run_report = remove_file(
                sources,
                destination,
                model=model,
                backend=backend,
                mode=mode.value,
                on_progress=show_progress,
                strength=strength,
                compare=compare,
                matte=matte,
                matte_output=matte_output,
                gain_output=gain_output,
                region=region,
                exclude=exclude,
                start=start,
                duration=duration,
                rate=rate,
                format=container,
                codec=codec,
                crf=crf,
                preset=preset,
                encoder_options=dict(map(_parse_encoder_option, encoder_option or ())),
                mask=mask,
                topics=topic,
                cluster=cluster,
                overwrite=overwrite,
                report=report,
            )
    except BrokenPipeError:  # The reader of standard output needs no more frames.
        return
    if run_report["outputs"]:
        print_message(*_format_summary(destination, run_report))
    if run_report["errors"]:
        raise typer.Exit(1)


def _parse_encoder_option(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not (key and separator):
        raise ConfigError(f"--encoder-option {text}: expected KEY=VALUE, as in tune=film")
    return key, value


def _exit_immediately() -> None:
    """Exit immediately, since a clean shutdown would wait for an encoder or for a large image."""
    from unshade.cli.progress import restore_terminal

    with suppress(OSError):  # stderr may be closed.
        restore_terminal()
        os.write(2, b"Stopped. Finished work is kept; run the same command again to continue.\n")
    discard_unfinished()
    os._exit(130)


def _format_summary(destination: str, run_report: "ConversionReport") -> tuple[str, ...]:
    counts = run_report["files"]
    name = destination if counts["written"] + counts["failed"] + counts["kept"] > 1 else run_report["outputs"][0]
    frame_count = run_report["frames"]
    unit = "frame" if frame_count == 1 else "frames"
    resumed = f", after {count} from an interrupted run" if (count := run_report["resumed_frames"]) else ""
    return (
        f"Wrote {name}: {frame_count} {unit} in {run_report['seconds']:.2f} s{resumed}",
        f"{run_report['fps']:.1f} FPS with reading and writing; "
        f"{run_report['correction_fps']:.1f} FPS for the correction alone",
        f"Correction latency: {format_latency(run_report)} ({run_report['backend']})",
    )

"""`unshade bench`."""

from pathlib import Path
from typing import Annotated

import typer

from unshade.cli.console import sanitise_line
from unshade.cli.options import Modes, OverwriteOption, Precision, ReportOption, check_report, parse_size, write_report
from unshade.core.atomic import check_output


def bench(
    *,
    size: Annotated[list[str] | None, typer.Option(metavar="WxH", help="By default five, from 224x224 to 4K.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="swift, a FILE.onnx, a run, or a preset of train.")] = None,
    backend: Annotated[list[str] | None, typer.Option(metavar="NAME", help="auto by default.")] = None,
    mode: Annotated[list[Modes] | None, typer.Option(help="scaled by default.")] = None,
    precision: Annotated[list[Precision] | None, typer.Option(help="Export the model at this precision first.")] = None,
    pixel_format: Annotated[
        list[str] | None, typer.Option(help="i420, nv12 and rgb by default; yuy2, bgr, gray.")
    ] = None,
    scope: Annotated[list[str] | None, typer.Option(help="network, frame, stream or pipeline; by default all.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="For the network and OpenCV.")] = None,
    clip: Annotated[Path | None, typer.Option(help="Use this video, scaled, in place of a synthetic one.")] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="The maximum number of the clip's frames to use.")] = None,
    seconds: Annotated[float, typer.Option(min=0.01, max=3600, help="How long to time each row.")] = 2.0,
    baseline: Annotated[Path | None, typer.Option(metavar="OLD.json", help="Compare with this earlier report.")] = None,
    report: ReportOption = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Plot the frame rates.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Measure the speed of the network, of a frame, and of a file. The options before --threads may be repeated."""
    from unshade.benchmarks import speed_report
    from unshade.benchmarks.speed import BenchmarkResult
    from unshade.benchmarks.speed_plot import write_plot
    from unshade.benchmarks.suite import BenchmarkOptions, run_benchmarks

    options = BenchmarkOptions(
        models=model or (),
        backends=backend or (),
        modes=[choice.value for choice in mode or ()],
        precisions=[choice.value for choice in precision or ()],
        sizes=[parse_size(text) for text in size or ()],
        scopes=scope or (),
        pixel_formats=[name.lower() for name in pixel_format or ()],
        threads=threads,
        clip_path=clip,
        frame_count=frames,
        seconds=seconds,
    )
    check_report(report, [clip] if clip else [])
    if plot:
        check_output(plot, overwrite=overwrite, protected=filter(None, [clip, report, baseline]))
    baseline_rates = speed_report.read_baseline(baseline) if baseline else None
    previous_target = None

    def print_result(result: BenchmarkResult) -> None:
        nonlocal previous_target
        target = speed_report.format_target(result)
        if target != previous_target:
            typer.echo(f"\n{sanitise_line(target)}\n{speed_report.TABLE_HEADER}")
            previous_target = target
        typer.echo(speed_report.format_row(result, baseline_rates))

    results = run_benchmarks(options, print_result)
    write_report(report, speed_report.build_report(results))
    if plot or report:
        write_plot(results, plot or Path(f"{report}.png"))
    typer.echo("\nPublished, on other hardware, and not measured here:")
    for published_result in speed_report.PUBLISHED_RESULTS:
        typer.echo("{model:16}{size:10}{fps:6.2f} FPS on an {hardware}".format(**published_result))

"""`unshade construct`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unshade.cli.console import print_message
from unshade.construction.settings import Provider, Quality, Settings, Variant
from unshade.errors import ConfigError, require_extra

if TYPE_CHECKING:
    from unshade.construction.remote.pricing import Prices
    from unshade.construction.run import ConstructionRun


def construct(
    images: Annotated[
        Path, typer.Argument(metavar="IMAGES", help="Images with shadows. Without MASKS, videos too, or one file.")
    ],
    masks_or_out: Annotated[
        Path,
        typer.Argument(metavar="MASKS|OUT", help="Their masks, paired by stem; or OUT, to have a model make them."),
    ],
    out: Annotated[
        Path | None, typer.Argument(metavar="OUT", help="The dataset's directory. A rerun continues it.")
    ] = None,
    *,
    editor: Annotated[Provider, typer.Option(help="What generates the candidate targets.")] = Settings.editor,
    judge: Annotated[Provider | None, typer.Option(help="What evaluates them; the same as --editor if unset.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Construct only this many cases, from the first.")] = None,
    max_cost: Annotated[float | None, typer.Option(min=0, metavar="USD", help="A cap on all runs into OUT.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the requests and their cost.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Allow paid requests with no cap.")] = False,
    edit_model: Annotated[str, typer.Option(help="The remote editor's model.")] = Settings.edit_model,
    judge_model: Annotated[str, typer.Option(help="The remote judge's model.")] = Settings.judge_model,
    quality: Annotated[Quality, typer.Option(help="The remote editor's quality level.")] = Settings.quality,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Another service with OpenAI's API.")] = None,
    prices: Annotated[
        str | None,
        typer.Option(
            metavar="8,30,1,5", help="USD per million tokens: the editor's input and output, then the judge's."
        ),
    ] = None,
    local_model: Annotated[
        str | None,
        typer.Option(
            "--model",
            "--local-model",
            help="Makes the local edits and any missing masks; by default OUT's model, or the best bundled one.",
        ),
    ] = None,
    frame_interval: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="The time between the frames taken from a video.")
    ] = 1.0,
    prompts: Annotated[str, typer.Option(help="physics, generic, or a directory of prompts.")] = Settings.prompts,
    variant: Annotated[Variant, typer.Option(help="The last stage to run.")] = Settings.variant,
    segmenter: Annotated[str, typer.Option(help="felzenszwalb, or a SAM model's name.")] = Settings.segmenter,
    keep_lit: Annotated[bool, typer.Option(help="Keep the input's pixels away from the shadow.")] = Settings.keep_lit,
    keep_failed: Annotated[
        bool, typer.Option("--keep-failed", help="List targets that the judge failed in pairs.csv too.")
    ] = False,
    normalise: Annotated[
        bool, typer.Option("--normalise", help="Have the editor normalise each input's image quality first.")
    ] = Settings.normalise,
    max_side: Annotated[int, typer.Option(min=64, help="Downsample larger cases to this size.")] = Settings.max_side,
    crop: Annotated[
        int | None, typer.Option(min=64, metavar="SIZE", help="Crop square windows from larger images.")
    ] = Settings.crop,
    crops: Annotated[int, typer.Option(min=1, help="The maximum number of windows per image.")] = Settings.crops,
    scene_folders: Annotated[
        bool, typer.Option("--scene-folders", help="Treat each directory in IMAGES as a single scene.")
    ] = Settings.scene_folders,
    test_share: Annotated[
        float, typer.Option(min=0, max=1, help="The fraction of scenes in the test split.")
    ] = Settings.test_share,
    workers: Annotated[int | None, typer.Option(min=1, help="The number of concurrent cases.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Regenerate a dataset with other settings.")] = False,
) -> None:
    """Construct training triplets from images or videos of shadows, with or without masks."""
    masks = masks_or_out if out else None
    out = out or masks_or_out
    with require_extra("construct"):
        from unshade.cli.progress import open_progress_bars
        from unshade.construction.default_model import get_default_model
        from unshade.construction.run import ConstructionRun, RunOptions
        from unshade.construction.summary import format_summary

    settings = Settings(
        editor=editor,
        judge=judge or editor,
        edit_model=edit_model,
        judge_model=judge_model,
        quality=quality,
        local_model=local_model or get_default_model(out),
        prompts=prompts,
        variant=variant,
        segmenter=segmenter,
        keep_lit=keep_lit,
        normalise=normalise,
        max_side=max_side,
        crop=crop,
        crops=crops,
        scene_folders=scene_folders,
        test_share=test_share,
    )
    options = RunOptions(
        limit=limit,
        max_cost=max_cost,
        base_url=base_url,
        prices=_parse_prices(prices),
        keep_failed=keep_failed,
        worker_count=workers,
        frame_interval=frame_interval,
        dry_run=dry_run,
        overwrite=overwrite,
    )
    run = ConstructionRun(images, masks, out, settings, options)
    workflow = None if dry_run else run.build_workflow()  # A missing key is reported before the slow scan.
    with open_progress_bars(masks="masks/s") as progress_bars:
        run.scan_inputs(progress_bars["masks"])
    estimate = _format_estimate(run, settings, options.prices)
    if workflow is None:
        typer.echo(estimate)
        return
    if run.upload_host:
        print_message(estimate)
        if max_cost is None and not yes:
            _confirm_uncapped_cost()
    try:
        with open_progress_bars(cases="cases/s") as progress_bars:
            summary = run.construct_dataset(workflow, progress_bars["cases"])
    except KeyboardInterrupt:
        print_message("Stopped. Finished cases and paid replies are stored; the same command continues.")
        raise typer.Exit(130) from None
    print_message(*format_summary(summary))
    if summary["rejected"]:
        print_message("Pass --keep-failed to list the failed triplets in pairs.csv")
    print_message(f"Review the triplets in {out / 'index.html'}")
    run.check_completion(summary)


def _parse_prices(text: str | None) -> "Prices":
    from unshade.construction.remote.pricing import Prices

    if not text:
        return Prices()
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = []
    if len(values) != 4 or not all(0 <= value < math.inf for value in values):
        raise ConfigError(f"--prices {text}: expected four numbers, as in 8,30,1,5")
    return Prices(*values)


def _format_estimate(run: "ConstructionRun", settings: Settings, prices: "Prices") -> str:
    from unshade.construction.remote.pricing import estimate_usage

    pixel_counts = [spec.pixel_count for spec in run.pending_cases]
    expected = estimate_usage(settings, prices, pixel_counts)
    worst_case = estimate_usage(settings, prices, pixel_counts, probe_failure_rate=1)
    message = (
        f"{len(pixel_counts)} cases to do: about {expected.edit_count:.0f} paid edits, "
        f"{expected.evaluation_count:.0f} evaluations and {expected.selection_count:.0f} selections, "
        f"for about ${expected.cost:.2f}, or ${worst_case.cost:.2f} if every probe fails"
    )
    if run.upload_host:
        message += (
            f". Their images and masks are uploaded to {run.upload_host}; --editor local --judge local uploads nothing"
        )
    return message


def _confirm_uncapped_cost() -> None:
    if not (sys.stdin.isatty() and typer.confirm("Upload them, with no cap on the cost?", err=True)):
        raise ConfigError("paid requests need a cap or your confirmation; pass --max-cost USD, or --yes")

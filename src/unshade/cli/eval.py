"""`unshade eval`."""

from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from unshade.cli.console import print_message, sanitise_line
from unshade.cli.options import (
    AdjustColoursOption,
    BackendOption,
    ModeOption,
    Modes,
    OverwriteOption,
    ReportOption,
    check_report,
    read_datasets,
    write_report,
)
from unshade.core.atomic import check_output
from unshade.errors import ConfigError

if TYPE_CHECKING:
    from unshade.evaluation.reports import EvaluationReport

TABLE_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "mae": ("MAE", ".2f"),
    "lab_rmse": ("LAB", ".2f"),
    "cdd": ("CDD", ".2f"),
}
"""Each metric's heading and format specification."""
MAX_BEHAVIOUR_PAIRS = 40


def evaluate(
    data: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Datasets. Each is a domain.")],
    *,
    model: Annotated[str | None, typer.Option(help="swift (the default), an exported FILE.onnx, or a run.")] = None,
    predictions: Annotated[Path | None, typer.Option(help="Score these results, paired by stem, instead.")] = None,
    protocol: Annotated[
        Literal["native", "legacy"], typer.Option(help="Score at the target's size, or at 256x256.")
    ] = "native",
    adjust_colours: AdjustColoursOption = False,
    backend: BackendOption = "auto",
    mode: ModeOption = Modes.scaled,
    behaviour: Annotated[
        bool, typer.Option("--behaviour", help="Measure flicker, halos, print, road edges and optical flow too.")
    ] = False,
    report: ReportOption = None,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE.jpg", help="Draw the best and worst cases.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score a model, or a directory of results, with the unprocessed input as the baseline."""
    from unshade.cli.progress import open_progress_bars
    from unshade.evaluation.contact_sheet import write_contact_sheet
    from unshade.evaluation.evaluate import score_pairs, summarise_scores
    from unshade.evaluation.predictors import create_file_predictor, create_model_predictor
    from unshade.runtime.remover import Remover

    if model and predictions:
        raise ConfigError("--model and --predictions are mutually exclusive; choose one")
    check_report(report)
    pairs = read_datasets(data, "test", adjust_colours=adjust_colours, need_targets=False)
    if sheet:
        if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            raise ConfigError(f"{sheet}: --sheet must end in .jpg or .png")
        dataset_paths = [path for pair in pairs for path in (pair.input, pair.target)]
        check_output(sheet, overwrite=overwrite, protected=dataset_paths)
    elif report:
        sheet = report.with_name(f"{report.name}.jpg")

    if predictions:
        remover = None
        predictor = create_file_predictor(predictions, pairs)
    else:
        remover = Remover(model or "swift", backend=backend, threads=1, mode=mode.value)
        predictor = create_model_predictor(remover)
    needs_mask = remover is not None and remover.backend.info.needs_mask
    pairs_with_targets = [pair for pair in pairs if pair.has_target]
    if behaviour and (remover is None or needs_mask or not pairs_with_targets):
        raise ConfigError("--behaviour needs pairs with targets, and a model that takes no mask")
    derived_mask_count = len([pair for pair in pairs if not pair.mask]) if needs_mask else 0
    if derived_mask_count:
        print_message(
            f"The model gets {derived_mask_count} masks derived from the targets, which are better than a detector's"
        )

    scores = []
    with open_progress_bars(pairs="pairs/s") as progress_bars:
        for score in score_pairs(pairs, predictor, legacy=protocol == "legacy"):
            scores.append(score)
            progress_bars["pairs"](len(scores), len(pairs))
    results: EvaluationReport = {"protocol": protocol, "derived_input_masks": derived_mask_count}
    results |= summarise_scores(scores)
    if behaviour and remover:
        from unshade.data.triplets import read_triplet
        from unshade.evaluation.behaviour import measure_behaviour

        sampled_pairs = pairs_with_targets[:: 1 + len(pairs_with_targets) // MAX_BEHAVIOUR_PAIRS]
        results["behaviour"] = measure_behaviour(remover, [read_triplet(pair) for pair in sampled_pairs])
    write_report(report, results)
    for line in _format_report(results):
        typer.echo(sanitise_line(line))
    if sheet:
        write_contact_sheet(sheet, pairs, scores, predictor)


def _format_report(report: "EvaluationReport") -> Iterator[str]:
    yield f"{report['pairs']} pairs, {report['protocol']} protocol; result (unprocessed input)"
    yield from _format_table(report)
    if "psnr_gain" in report:
        yield f"PSNR gain {report['psnr_gain']:+.2f} dB"
    if "shadow_gain" in report and "lit_psnr" in report:
        yield (
            f"In the median image, the shadow is {report['shadow_gain']:.2f} times as bright, "
            f"and lit pixels have a PSNR of {report['lit_psnr']:.1f} dB against the input"
        )
    yield from (f"{name} {value:.2f}" for name, value in report.get("behaviour", {}).items())


def _format_table(report: "EvaluationReport") -> list[str]:
    from rich.console import Console
    from rich.table import Table

    columns = {name: column for name, column in TABLE_COLUMNS.items() if name in report}
    table = Table("", "", *(heading for heading, _ in columns.values()), box=None, pad_edge=False)
    scores: dict[str, Any] = dict(report["domains"])
    if len(scores) > 1:
        scores["macro"] = report
    for domain, score in scores.items():
        for region in ("whole", "shadow", "lit"):
            metrics = score if region == "whole" else score.get(region)
            baseline = score["input"] if region == "whole" else score["input"].get(region)
            if metrics:
                cells = [
                    f"{metrics[name]:{spec}} ({baseline[name]:{spec}})" if name in metrics else ""
                    for name, (_, spec) in columns.items()
                ]
                table.add_row(sanitise_line(domain) if region == "whole" else "", region, *cells)
    # A domain's name is not markup, and a narrow terminal must not truncate a value.
    buffer = StringIO()
    Console(file=buffer, width=10_000, color_system=None, force_terminal=False, markup=False, emoji=False).print(table)
    return [line.rstrip() for line in buffer.getvalue().splitlines()]

"""`unshade models`."""

from typing import Annotated

import typer

from unshade.cli.console import print_message


def list_models(
    *,
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Download or verify the DINOv2 backbone now, for use offline.")
    ] = False,
) -> None:
    """List the bundled models, with their sizes, terms, scores and speeds."""
    from unshade.core.backbone_cache import (
        BACKBONE,
        BACKBONE_BYTES,
        fetch_backbone,
        get_backbone_path,
        is_backbone_cached,
    )
    from unshade.runtime.bundled_models import BUNDLED_DIRECTORY, BUNDLED_MODELS, prepare_bundled_file

    if fetch:
        fetch_backbone(verify=True)
        for name in BUNDLED_MODELS:
            prepare_bundled_file(name, ".onnx")
        print_message(f"Every model is ready for offline use; the cache is {get_backbone_path().parent}")
        return
    row = "{:<19}{:<27}{:<18}{:>7}{:>9}{:>7}".format
    typer.echo(row("Name", "Purpose", "Size", "SRD dB", "UIUC dB", "FPS"))
    for name, model in BUNDLED_MODELS.items():
        megabytes = sum(path.stat().st_size for path in BUNDLED_DIRECTORY.glob(f"{name}.*")) / 10**6
        size = f"{megabytes:.0f} MB{' + backbone' if model.uses_backbone else ''}"
        typer.echo(row(name, model.purpose, size, f"{model.srd_psnr:.1f}", f"{model.uiuc_psnr:.1f}", model.cpu_fps))
    state = "cached" if is_backbone_cached() else "downloaded on first use"
    typer.echo("\nPSNR is at 256x256. FPS is for one 1080p frame at a time, on two AMD Zen 5 cores.")
    typer.echo("Terms: the weights were trained on research-only data, and are for research use.")
    typer.echo(f"Backbone: {BACKBONE}, {BACKBONE_BYTES // 10**6} MB, Apache-2.0, {state}.")

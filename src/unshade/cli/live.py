"""`unshade live`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from unshade.cli.live_config import SOURCE_TABLES, load_config
from unshade.cli.options import (
    BackendOption,
    MaskOption,
    ModelOption,
    ModeOption,
    Modes,
    OverwriteOption,
    ReportOption,
    StrengthOption,
    TargetFpsOption,
)
from unshade.cli.regions import ExcludeOption, RegionOption
from unshade.core.redaction import redact_secrets
from unshade.errors import ConfigError, UnshadeError
from unshade.runtime.constants import TARGET_FPS


class LogLevel(str, Enum):
    """The values of --log-level."""

    info = "info"
    warning = "warning"
    error = "error"


def live(
    context: typer.Context,
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...",
            help="A camera (0, /dev/video0, csi:0), an rtsp://, http:// or srt:// URL, a file, or a GStreamer "
            "description.",
        ),
    ] = None,
    *,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SINK",
            help="window (the default), web, rtsp, a file, a web://, rtsp://, rtmp:// or srt:// URL, /dev/videoN, "
            "null, or a GStreamer description. Repeat it for several.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", is_eager=True, callback=load_config, help="Read the options from a file."),
    ] = None,
    name: Annotated[
        list[str] | None, typer.Option(help="Each source's name, in order. The default is cam0, cam1 and so on.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Select this camera mode, or scale to it.")] = None,
    fps: Annotated[float | None, typer.Option(help="Select this camera rate, or skip frames down to it.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait without limit for a camera that is not up yet.")] = False,
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop this long after the first frame.")
    ] = None,
    strength: StrengthOption = 1.0,
    split: Annotated[bool, typer.Option(help="Show the input in the window's left half.")] = True,
    model: ModelOption = "swift",
    backend: BackendOption = "auto",
    mode: ModeOption = Modes.scaled,
    mask: MaskOption = None,
    region: RegionOption = None,
    exclude: ExcludeOption = None,
    threads: Annotated[int | None, typer.Option(min=1, max=256, help="The CPU threads for each source.")] = None,
    batch: Annotated[bool, typer.Option(help="On a GPU, run several sources through the network together.")] = True,
    target_fps: TargetFpsOption = TARGET_FPS,
    overwrite: OverwriteOption = False,
    segment_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Record to numbered files of this length.")
    ] = None,
    disk_budget: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Record segments, and delete the oldest to stay within, say, 20GB."),
    ] = None,
    report: ReportOption = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics and /health. An empty host is loopback.")
    ] = None,
    status_interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often to log the status where there is no terminal.")
    ] = 10.0,
    log_level: Annotated[LogLevel, typer.Option(help="The lowest level to log.")] = LogLevel.info,
    camera_password_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The password for rtsp://USER@HOST/PATH; or set UNSHADE_CAMERA_PASSWORD."),
    ] = None,
    camera_certificate: Annotated[
        Path | None, typer.Option(metavar="FILE.pem", help="A TLS camera's certificate, or its issuer's.")
    ] = None,
    server_password_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The password that viewers need; or set UNSHADE_SERVER_PASSWORD."),
    ] = None,
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help="Serve video beyond loopback with no password.")
    ] = False,
) -> None:
    """Remove the shadows from cameras and streams, live."""
    options = dict(locals())
    tables = [{"source": address} for address in sources] if sources else context.meta.get(SOURCE_TABLES)
    if not tables:
        raise ConfigError("no source is given; name one, as in 'unshade live 0', or list them in a `config` file")
    # An option on the command line overrides the file's [[sources]] tables too.
    typed_keys = {key for key in options if getattr(context.get_parameter_source(key), "name", "") == "COMMANDLINE"}
    tables = [{key: value for key, value in table.items() if key not in typed_keys} for table in tables]

    from unshade.cli.live_run import run_live

    try:
        run_live(options, tables)
    except UnshadeError as error:  # The console masks only the secrets that are on the command line.
        addresses = [*(to or ()), *(address for table in tables for address in (table["source"], *table.get("to", ())))]
        raise type(error)(redact_secrets(str(error), *addresses)) from None

"""The command line's entry point: command registration, and the handling of errors and signals."""

import os
import signal
import sys
import traceback
from io import StringIO
from typing import Annotated

import typer

from unshade import __version__
from unshade.cli.bench import bench
from unshade.cli.console import configure_logging, print_message
from unshade.cli.construct import construct
from unshade.cli.doctor import doctor
from unshade.cli.engine import engine
from unshade.cli.eval import evaluate
from unshade.cli.export import export
from unshade.cli.live import live
from unshade.cli.models import list_models
from unshade.cli.plugin_path import plugin_path
from unshade.cli.preview import preview
from unshade.cli.remove import remove
from unshade.cli.ros import ros
from unshade.cli.train import train
from unshade.core.redaction import redact_secrets
from unshade.errors import UnshadeError

# Plain help, since importing Rich's Markdown would double the time that it takes to appear.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(remove)
app.command()(preview)
app.command()(live)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(ros)
app.command("models")(list_models)
app.command()(plugin_path)
app.command()(doctor)
app.command()(construct)
app.command()(train)
app.command("eval")(evaluate)
app.command()(export)
app.add_typer(engine, name="engine")
app.command()(bench)


def _print_version(*, is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"unshade {__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    *,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Remove shadows from video and images, with no mask, in real time."""


def _handle_hangup(signal_number: int, frame: object) -> None:
    """Treat SIGHUP as SIGTERM, whichever handler the command has set for that."""
    signal.signal(
        signal_number, signal.SIG_IGN
    )  # A closing terminal sends it twice: from the shell, and from the kernel.
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:  # The terminal is gone, and every write to it would raise.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:  # Otherwise the command is already stopping.
        signal.raise_signal(signal.SIGTERM)


def main() -> None:
    """Run the command. SIGTERM and SIGHUP are handled like Ctrl-C, so that unfinished files are removed.

    Raises:
        SystemExit: With the command's exit status.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup sets SIG_IGN.
        signal.signal(signal.SIGHUP, _handle_hangup)
    configure_logging()
    try:
        # In standalone mode Typer prints usage errors itself, with any password that they quote.
        sys.exit(app(prog_name="unshade", standalone_mode=False))
    except typer.TyperException as error:
        usage = StringIO()
        error.show(usage)  # type: ignore[attr-defined]
        print_message(*usage.getvalue().splitlines())
        sys.exit(error.exit_code)
    except typer.Abort:
        print_message("Aborted!")
    except (UnshadeError, OSError) as error:
        print_message(f"error: {error}")
    except Exception:
        trace = traceback.format_exc()
        if redact_secrets(trace, *sys.argv[1:]) == trace:
            raise
        print_message(*trace.splitlines())
    sys.exit(1)

"""How the command line prints messages: option references, redaction and log levels."""

import logging
import sys

import pytest

from unshade.cli.console import configure_logging, format_option_references, print_message


@pytest.fixture
def library_logger(monkeypatch):
    """A module's logger, configured as by a command whose arguments contain a password."""
    monkeypatch.setattr(sys, "argv", ["unshade", "live", "rtsp://admin:S3cret@127.0.0.1/cam"])
    package_logger = logging.getLogger("unshade")
    level = package_logger.level
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(package_logger, name, getattr(package_logger, name))
    configure_logging()
    yield logging.getLogger("unshade.runtime.example")
    package_logger.setLevel(level)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass `overwrite` to replace it", "pass --overwrite to replace it"),
        ("use `codec=prores`", "use --codec prores"),
        ("raise `max_cost`, or omit `mask`", "raise --max-cost, or omit --mask"),
        ("export it with `target=jetpack6`", "export it with --target jetpack6"),
        ("a subcommand's `timings`", "a subcommand's --timings"),
    ],
)
def test_option_reference_becomes_flag(message, expected):
    assert format_option_references(message) == expected


@pytest.mark.parametrize(
    "message", ["`not_an_option`", "`not_an_option=1`", "`Overwrite`", "`source`", "`mix.real`", "overwrite", "`mask"]
)
def test_other_text_is_unchanged(message):
    assert format_option_references(message) == message


def test_print_message_formats_and_escapes_each_line(capsys):
    print_message("a\nb.png: pass `overwrite`", "second line")
    assert capsys.readouterr() == ("", "a\\nb.png: pass --overwrite\nsecond line\n")


def test_records_are_printed_once_from_info_up(library_logger, capsys):
    configure_logging()
    library_logger.debug("hidden")
    library_logger.info("%d%% done", 50)
    library_logger.warning("use `codec=%s`", "prores")
    assert capsys.readouterr() == ("", "50% done\nuse --codec prores\n")


def test_records_and_their_tracebacks_are_redacted(library_logger, capsys):
    library_logger.error("cannot open %s", sys.argv[2], exc_info=ValueError("bad password S3cret"))
    assert capsys.readouterr().err == "cannot open rtsp://***@127.0.0.1/cam\\nValueError: bad password ***\n"

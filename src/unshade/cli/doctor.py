"""`unshade doctor`."""

import typer


def doctor() -> None:
    """Check this installation by running each component."""
    from unshade.cli.checks import CHECKS

    has_failure = False
    for check in CHECKS:
        try:
            description = check.function()
            status = "ok"
        except Exception as error:  # The remaining checks run after any failure.
            description = (str(error) or repr(error)).splitlines()[0]
            status = "FAILED" if check.is_required else "absent"
            has_failure = has_failure or check.is_required
        typer.echo(f"{status:7}{check.name:10}{description}")
    if has_failure:
        raise typer.Exit(1)

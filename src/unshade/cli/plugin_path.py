"""`unshade plugin-path`."""

import typer


def plugin_path() -> None:
    """Print the directory for GST_PLUGIN_PATH, where GStreamer finds the unshade element."""
    from unshade.runtime.live.plugin import create_plugin_directory

    typer.echo(create_plugin_directory())

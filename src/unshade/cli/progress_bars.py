"""Progress bars and the status line for a terminal. Rich takes a while to import, so other runs do not load it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.text import Text

UpdateBar = Callable[[int, int | None], None]


class RateColumn(ProgressColumn):
    """Shows the steps per second, labelled with the task's `unit` field."""

    def render(self, task: Task) -> Text:
        return Text(f"{task.speed or 0:.0f} {task.fields['unit']}")


@contextmanager
def draw_progress_bars(units: dict[str, str]) -> Iterator[dict[str, UpdateBar]]:
    """Implement `open_progress_bars` for a terminal."""
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), RateColumn(), TimeRemainingColumn(), "left")
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:

        def add_bar(name: str) -> UpdateBar:
            task = progress.add_task(name, total=None, visible=False, unit=units[name])
            last_count: int | None = None

            def update_bar(completed: int, total: int | None) -> None:
                nonlocal last_count
                if last_count is None or completed < last_count:  # The first count is no part of the rate.
                    progress.reset(task, total=total, completed=completed)
                last_count = completed
                progress.update(task, completed=completed, total=total, visible=True)

            return update_bar

        yield {name: add_bar(name) for name in units}


@contextmanager
def draw_status_line() -> Iterator[Callable[[str], None]]:
    """Implement `open_status_line` for a terminal."""
    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:
        yield lambda line: live.update(Text(line), refresh=True)

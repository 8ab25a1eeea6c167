"""Load the prompt files. Paid replies are cached by the prompts' text, so any change to it makes users pay again."""

from pathlib import Path

from unshade.errors import ConfigError

BUNDLED_DIRECTORY = Path(__file__).parent / "prompts"
PHYSICS_TASKS = ("edit", "evaluate", "select", "fallback")
"""The tasks whose prompts start with `physics.txt` in the physics family. The families differ only in that."""


class Prompts:
    """A family of prompts.

    Args:
        family: "generic", "physics", or a directory whose files replace those of the physics family.

    Raises:
        ConfigError: If `family` is none of those, or a file is not UTF-8.
    """

    def __init__(self, family: str) -> None:
        paths = {path.stem: path for path in BUNDLED_DIRECTORY.glob("*.txt")}
        if family not in ("generic", "physics"):
            overrides = {path.stem: path for path in Path(family).glob("*.txt") if path.stem in paths}
            if not overrides:
                names = ", ".join(sorted(path.name for path in paths.values()))
                raise ConfigError(f"`prompts` {family}: choose generic, physics, or a directory with some of {names}")
            paths |= overrides
        self._texts = {task: _read_prompt(path) for task, path in paths.items()}
        self._physics_prefix = "" if family == "generic" else self._texts["physics"] + "\n"

    def get_text(self, task: str) -> str:
        """Assemble a task's prompt.

        Args:
            task: The stem of a file in `BUNDLED_DIRECTORY`.

        Returns:
            The prompt, which ends in a newline.
        """
        prefix = self._physics_prefix if task in PHYSICS_TASKS else ""
        return prefix + self._texts[task]


def _read_prompt(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").strip() + "\n"
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from error

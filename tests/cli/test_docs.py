"""The commands, flags, links, paths, settings and examples in the docs match the code."""

import re
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer
import yaml
from PIL import Image

from unshade.cli.app import app
from unshade.media.image_io import read_rgb

from support.media import compute_psnr_gain, make_shadow_image, make_video

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "unshade"
LAUNCH_DIRECTORY = ROOT / "ros" / "unshade_ros" / "launch"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_DIRECTORIES = {".ci", "containers", "docs", "recipes", "scripts", "src", "tests", "weights"} | {
    path.parent.name for path in PACKAGE.glob("*/__init__.py")
}
ROOT_COMMAND = typer.main.get_command(app)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_code(page):
    """Return the page's indented commands, without comments, and its inline code spans."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL).replace("\\\n", " ")
    commands = [line.partition(" #")[0].strip() for line in re.findall(r"^    (\S.*)", text, re.MULTILINE)]
    return commands + [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def list_flags(command):
    return {"--help"} | {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}


def list_nested_flags(command):
    return list_flags(command).union(*map(list_nested_flags, getattr(command, "commands", {}).values()))


def find_unknown_arguments(code):
    """Return the subcommands and flags in `code` that the command line lacks."""
    if code.startswith("--"):
        return sorted(set(FLAG.findall(code)) - list_nested_flags(ROOT_COMMAND))
    unknown = []
    for arguments in re.findall(r"(?:^|&& |\$\(|=\S+ )unshade ([^&)]+)", code):
        words = arguments.partition("--ros-args")[0].split()
        command = ROOT_COMMAND
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            name = words.pop(0)
            if name not in command.commands:
                return [name]
            command = command.commands[name]
        unknown += sorted(set(FLAG.findall(" ".join(words))) - list_flags(command))
    return unknown


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flatten_settings(settings, prefix=""):
    flat = {}
    for name, value in settings.items():
        flat |= flatten_settings(value, f"{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def parse_defaults(text):
    rows = re.findall(r"^\| `([\w.]+)` \| `?([^|]+?)`? \|", text, re.MULTILINE)
    return {name: None if default == "none" else yaml.safe_load(default) for name, default in rows}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("unshade engine build m.onnx --limited-range && unshade ros --ros-args --remap a:=b", []),
        ("unshade erase in.png", ["erase"]),
        ("unshade engine rebuild", ["rebuild"]),
        ("KEY=1 unshade remove in.png out.png --to null", ["--to"]),
        ("--strength 1 --force", ["--force"]),
    ],
)
def test_unknown_arguments_are_detected(code, expected):
    assert find_unknown_arguments(code) == expected


@every_page
def test_commands_and_flags_exist(page):
    assert {code: unknown for code in extract_code(page) if (unknown := find_unknown_arguments(code))} == {}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / (relative_path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


@every_page
def test_source_paths_and_modules_exist(page):
    code = "\n".join(extract_code(page))
    for word in code.split():
        if word.endswith(".py") or ("/" in word and word.partition("/")[0] in SOURCE_DIRECTORIES):
            assert any((directory / word).exists() for directory in (ROOT, PACKAGE, LAUNCH_DIRECTORY)), word
    for module in re.findall(r"python -m (unshade[\w.]*)", code):
        assert find_spec(module), module


def test_readme_links_to_every_page():
    linked_pages = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked_pages == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_recipe_reference_lists_every_setting_with_its_default():
    from unshade.training.presets import PRESETS
    from unshade.training.recipe import Recipe
    from unshade.training.recipe_io import dump_recipe

    common_text, *model_sections = (ROOT / "docs" / "recipes.md").read_text().split("\n### ")
    expected = flatten_settings(yaml.safe_load(dump_recipe(Recipe())))
    expected = {name: value for name, value in expected.items() if not name.startswith("model.")}
    documented = parse_defaults(common_text)
    assert documented | {"stages": expected["stages"]} == expected  # The default stages are described in prose.
    for section in model_sections:
        preset = PRESETS[section.split("`")[1]]
        assert parse_defaults(section) == flatten_settings(asdict(preset.model), "model.")


def test_python_examples_on_files_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(make_shadow_image()).save("photo.jpg", quality=95)
    make_video(tmp_path / "clip.mp4")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)[1:]:
        exec(example, namespace)
    assert compute_psnr_gain(read_rgb(tmp_path / "clean.jpg")) > 6
    assert compute_psnr_gain(namespace["corrected"][..., ::-1]) > 0

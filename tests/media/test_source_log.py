"""A warning about an input names that input, and appears once."""

from pathlib import Path

from PIL import Image

from unshade.media.source_log import get_source_logger, set_log_source

from support.image_files import save_image


def test_messages_are_prefixed_and_deduplicated_for_each_source(caplog):
    logger = get_source_logger(__name__)
    for name in ("100%s.mp4", "b.mp4"):
        with set_log_source(Path(name)):
            logger.warning("track %d is dropped", 1)
            logger.warning("track %d is dropped", 1)
    logger.warning("no source")
    assert caplog.messages == ["100%s.mp4: track 1 is dropped", "b.mp4: track 1 is dropped", "no source"]


def test_concurrent_images_each_name_their_own_source(run_cli, tmp_path):
    sources = [save_image(tmp_path / "in" / f"{index}.tif", "CMYK") for index in range(4)]
    lines = run_cli("remove", tmp_path / "in", tmp_path / "out").err.splitlines()
    assert sorted(lines[:4]) == [f"{path}: not kept in {path.name}: CMYK (it becomes RGB)" for path in sources]


def test_warning_from_the_decoding_thread_names_the_source(run_cli, tmp_path):
    (source := tmp_path / "in").mkdir()
    for index, width in enumerate((64, 32, 32)):
        Image.new("RGB", (width, 32)).save(source / f"{index}.png")
    assert run_cli("remove", source, tmp_path / "out.mp4").err.count(f"{source}: its frames change size") == 1

"""Outputs are complete, keep their permissions, and have one writer."""

import os
import stat

import pytest

from unshade.core.atomic import atomic_output, lock_output, write_text
from unshade.errors import OutputError
from unshade.runtime.files import convert

from support.image_files import encode_image, write_file
from support.media import make_video


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_replaced_file_keeps_its_mode_and_is_private_while_written(tmp_path, mode):
    path = write_file(tmp_path / "out.txt", b"old")
    path.chmod(mode)
    with atomic_output(path) as partial_path:
        partial_path.write_bytes(b"new")
        assert get_mode(partial_path) == 0o600
    assert (path.read_bytes(), get_mode(path)) == (b"new", mode)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_replaced_file_keeps_its_owner(tmp_path):
    path = write_file(tmp_path / "out.txt", b"old")
    os.chown(path, 1234, 5678)
    write_text(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_replaced_frame_keeps_its_mode(tmp_path):
    write_file(tmp_path / "1.png", b"old").chmod(0o600)
    with atomic_output(tmp_path / "%d.png") as partial_path:
        write_file(partial_path / "1.png", b"new")
    assert [(path.read_bytes(), get_mode(path)) for path in tmp_path.iterdir()] == [(b"new", 0o600)]


def test_link_is_written_through(tmp_path):
    target = write_file(tmp_path / "store" / "target.txt", b"old")
    (tmp_path / "link.txt").symlink_to(target)
    write_text(tmp_path / "link.txt", "new")
    assert (tmp_path / "link.txt").is_symlink()
    assert target.read_text() == "new"


def test_file_is_synced_before_the_rename_and_its_directory_after(tmp_path, monkeypatch):
    path = tmp_path / "out.txt"
    calls = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append((os.fstat(descriptor).st_ino, path.exists())))
    write_text(path, "new")
    assert calls == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_lock_is_exclusive_and_leaves_nothing(tmp_path):
    path = tmp_path / "new" / "out.mp4"
    with lock_output(path), lock_output(path.with_stem("other")):
        for _ in range(2):
            with pytest.raises(OutputError, match="another run"), lock_output(path):
                pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_second_run_at_an_output_fails(run_failing_cli, tmp_path, flags):
    source = write_file(tmp_path / "in" / "a.png", encode_image("PNG"))
    with lock_output(tmp_path / "out.png"):
        assert "another run" in run_failing_cli("remove", source, tmp_path / "out.png", *flags)
    with lock_output(tmp_path / "out", source.parent):
        assert "another run" in run_failing_cli("remove", source.parent, tmp_path / "out", *flags)


@pytest.mark.parametrize("suffix", [".png", ".mp4"])
def test_file_that_appears_during_a_run_is_not_replaced(run_cli, tmp_path, monkeypatch, suffix):
    source = tmp_path / f"in{suffix}"
    output = tmp_path / f"out{suffix}"
    if suffix == ".png":
        write_file(source, encode_image("PNG"))
    else:
        make_video(source, 2)
    create_masked_stream = convert.create_masked_stream

    def create_output_first(*arguments, **options):
        output.write_bytes(b"another program's")
        return create_masked_stream(*arguments, **options)

    monkeypatch.setattr(convert, "create_masked_stream", create_output_first)
    assert "already exists" in run_cli("remove", source, output, code=1).err
    assert output.read_bytes() == b"another program's"

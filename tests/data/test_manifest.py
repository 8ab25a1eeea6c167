import pytest

from unshade.data.datasets import Pair, find_pairs
from unshade.data.manifest import ManifestImage, read_manifest
from unshade.errors import DatasetError

from support.manifests import MANIFEST_TEXT, make_manifest


@pytest.fixture
def manifest_path(tmp_path):
    return make_manifest(tmp_path)


def test_every_kind_of_row_is_read(manifest_path, tmp_path):
    pairs, images = read_manifest(manifest_path)
    assert pairs[1] == Pair(tmp_path / "shadow-1.png", tmp_path / "clean-1.png", group="documents")
    assert [image.kind for image in images] == ["clean", "clean", "unlabelled", "unlabelled", "cutout"]
    assert images[3] == ManifestImage(
        kind="unlabelled",
        input=tmp_path / "clean-0.png",
        group="streets",
        label="maybe",
        objects=tmp_path / "objects.png",
        road=tmp_path / "road.png",
    )


def test_spreadsheet_export_gives_the_same_rows(manifest_path):
    expected = read_manifest(manifest_path)
    text = MANIFEST_TEXT.replace("kind", "Kind").replace("pair,", "Pair ,").replace("streets", "Streets")
    manifest_path.write_text(f"My images\n\n{text},,,,,,\n".replace(",", ";"), "utf-8-sig", newline="\r\n")
    assert read_manifest(manifest_path) == expected


def test_only_kind_and_input_are_required(manifest_path, tmp_path):
    manifest_path.write_text("input,kind\nclean-0.png,clean\n")
    assert read_manifest(manifest_path) == ([], [ManifestImage(kind="clean", input=tmp_path / "clean-0.png")])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input,target\nshadow-0.png,clean-0.png", "names the columns input and kind"),
        ("kind,input", "has no rows"),
        ("kind,input\nphoto,clean-0.png", "line 2: the kind must be one of pair, clean, unlabelled, cutout"),
        ("kind,input\npair,clean-0.png", "line 2: .* needs a file in the column target"),
        ("kind,input\nclean,", "line 2: .* needs a file in the column input"),
        ("kind,input,target\nclean,shadow-0.png,clean-0.png", "must leave the column target empty"),
        ("kind,input,road\nclean,clean-0.png,missing.png", "line 2: the road 'missing.png' does not exist"),
        ("kind,input,label\nunlabelled,clean-0.png,yes", "the label must be empty or one of"),
        ("kind,input,label\nclean,clean-0.png,shadow", "use the kind unlabelled"),
        ("kind,input,road,road\nclean,clean-0.png,,", "2 columns named road"),
    ],
)
def test_invalid_manifest_is_rejected(manifest_path, text, cause):
    manifest_path.write_text(text)
    with pytest.raises(DatasetError, match=cause):
        read_manifest(manifest_path)


def test_directory_of_a_manifest_names_the_file(manifest_path, tmp_path):
    with pytest.raises(DatasetError, match=f"name the file {manifest_path}"):
        find_pairs(tmp_path)

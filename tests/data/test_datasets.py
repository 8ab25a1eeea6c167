import numpy as np
import pytest
from PIL import Image

from unshade.data.datasets import find_pairs
from unshade.data.triplets import read_triplet
from unshade.errors import DatasetError

from support.media import make_pairs, make_shadow_image, make_target_image
from support.tiny_models import make_shadow_mask

LAYOUTS = {
    "istd": ("{split}/{split}_A/1-1.png", "{split}/{split}_C/1-1.png", "{split}/{split}_B/1-1.png"),
    "istd+": ("{split}_A/1-1.png", "{split}_C_fixed_official/1-1.png", "{split}_B/1-1.png", "{split}_C/1-1.png"),
    "srd": ("{split}/shadow/IMG_1.JPG", "{split}/shadow_free/IMG_1_no_shadow.png"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("split", ["train", "test"])
def test_public_dataset_layouts_load_unmodified(tmp_path, layout, split):
    for stored_split in ("train", "test"):
        for name, pixels in zip(
            LAYOUTS[layout],
            (make_shadow_image(), make_target_image(), make_shadow_mask(), make_target_image() // 2),
            strict=False,
        ):
            path = tmp_path / name.format(split=stored_split)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    (pair,) = find_pairs(tmp_path, split)
    triplet = read_triplet(pair)
    assert pair.input == tmp_path / LAYOUTS[layout][0].format(split=split)
    assert np.array_equal(triplet.target, make_target_image())
    assert (triplet.mask == make_shadow_mask()).mean() > (0.94 if layout == "srd" else 0.9999)


@pytest.mark.parametrize("layout", ["table", "directories", "istd"])
@pytest.mark.parametrize(
    ("available_splits", "expected"),
    [
        (["train"], {"train": "train"}),
        (["test"], {"test": "test", "val": "test"}),
        (["val", "test"], {"test": "test", "val": "val"}),
        (["train", "val"], {"train": "train", "test": "val", "val": "val"}),
    ],
)
def test_training_and_scoring_never_use_the_same_split(tmp_path, layout, available_splits, expected):
    directory_names = ("{}_A", "{}_C") if layout == "istd" else ("{}/input", "{}/target")
    rows = ["input,target,split"]
    for split in available_splits:
        names = [f"{directory.format(split)}/{split}.png" for directory in directory_names]
        rows.append(",".join([*names, split]))
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).touch()
    if layout == "table":
        (tmp_path / "pairs.csv").write_text("\n".join(rows))
    for split in ("train", "val", "test"):
        if split in expected:
            assert [pair.input.stem for pair in find_pairs(tmp_path, split)] == [expected[split]]
        else:
            with pytest.raises(DatasetError, match=f"has no {split}"):
                find_pairs(tmp_path, split)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "input,target,split\ninput/0.png,target/0.png,train\n./input/0.png,target/0.png,test",
            "also a training input",
        ),
        ("input,target,Target\ninput/0.png,target/0.png,target/1.png", "2 columns named target"),
        ("input/0.png,target/0.png", "needs a header row"),
    ],
)
def test_ambiguous_table_is_rejected(tmp_path, text, cause):
    (make_pairs(tmp_path / "data") / "pairs.csv").write_text(text)
    with pytest.raises(DatasetError, match=cause):
        find_pairs(tmp_path / "data", "test")


@pytest.mark.parametrize("preamble", ["sep=;\n", "My pairs, March;\n\n", "input;target\n"])
def test_lines_above_the_header_are_skipped(tmp_path, preamble):
    table_path = make_pairs(tmp_path / "data") / "pairs.csv"
    expected = find_pairs(table_path.parent)
    table_path.write_text(preamble + table_path.read_text().replace(",", ";"))
    assert find_pairs(table_path.parent) == expected


@pytest.mark.parametrize(("stem", "cell"), [("a\\b", "a\\b"), ("caf\xe9", "cafe\u0301"), ("cafe\u0301", "caf\xe9")])
def test_cell_finds_a_name_with_a_backslash_or_in_another_normal_form(tmp_path, stem, cell):
    table_path = make_pairs(tmp_path / "data", 1) / "pairs.csv"
    input_path = (table_path.parent / "input/0.png").rename(table_path.parent / f"input/{stem}.png")
    table_path.write_text(f"input,target\ninput/{cell}.png,target\\0.png", encoding="utf-8")
    assert find_pairs(table_path.parent)[0].input == input_path


def test_spreadsheet_tables_and_plain_directories_give_the_same_pairs(tmp_path):
    dataset = make_pairs(tmp_path / "data")
    expected = find_pairs(dataset)
    table_path = dataset / "pairs.csv"
    text = table_path.read_text().replace("input,target", "Input, Target")
    text = text.replace("/", "\\").replace("\n", "\r\n,\r\n")
    table_path.write_text(text, encoding="utf-8-sig", newline="")
    assert find_pairs(dataset) == expected
    table_path.write_text(text.replace(",", ";"))
    assert find_pairs(dataset) == expected
    table_path.unlink()
    assert find_pairs(dataset) == expected


def test_missing_file_error_names_the_table_line(tmp_path):
    dataset = make_pairs(tmp_path / "data")
    (dataset / "target/1.png").unlink()
    with pytest.raises(DatasetError, match=r"line 3: the target 'target/1\.png' does not exist"):
        find_pairs(dataset)


def test_parent_directory_error_lists_its_datasets(tmp_path):
    make_pairs(tmp_path / "data")
    with pytest.raises(DatasetError, match="use one of the datasets in it: data"):
        find_pairs(tmp_path)


def test_split_column_is_case_insensitive_and_validated(tmp_path):
    dataset = make_pairs(tmp_path / "data")
    template = "input,target,split\ninput/0.png,target/0.png,{}\ninput/1.png,target/0.png,test\n"
    (dataset / "pairs.csv").write_text(template.format("Train"))
    assert [pair.input.stem for pair in find_pairs(dataset, "train")] == ["0"]
    assert [pair.input.stem for pair in find_pairs(dataset, "test")] == ["1"]
    (dataset / "pairs.csv").write_text(template.format("train."))
    with pytest.raises(DatasetError, match="line 2: the split must be"):
        find_pairs(dataset)

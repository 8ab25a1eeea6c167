import csv

import numpy as np

from unshade.construction.sources import select_windows
from unshade.media.image_io import read_rgb

from support.media import make_shadow_images


def test_windows_avoid_missing_data_and_do_not_overlap():
    is_valid = np.ones((100, 400), bool)
    is_valid[:, :150] = False
    mask = np.arange(100)[:, None].repeat(400, 1) < 40
    lefts = [left for left, _, _ in select_windows(is_valid, mask, 100)]
    assert lefts[:2] == [150, 250]
    assert np.diff(sorted(lefts)).min() >= 100


def test_crops_of_an_image_are_in_the_same_scene(run_cli, tmp_path, output_directory):
    input_directories = make_shadow_images(tmp_path, size=(320, 192))
    run_cli("construct", *input_directories, output_directory, "--editor", "local", "--crop", 96)
    first_row, second_row = csv.DictReader((output_directory / "pairs.csv").read_text().splitlines())
    assert first_row["scene"] == second_row["scene"]
    assert read_rgb(output_directory / first_row["target"]).shape == (96, 96, 3)

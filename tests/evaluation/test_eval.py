"""`unshade eval`."""

import json
import shutil

import pytest
from PIL import Image

from unshade import Remover
from unshade.data.triplets import derive_mask
from unshade.evaluation.metrics import compute_psnr
from unshade.models.checkpoint import save_checkpoint

from support.media import make_pairs, make_shadow_image, make_target_image
from support.tiny_models import build_tiny_model, make_shadow_mask


@pytest.fixture
def run_eval(run_cli, tmp_path):
    """Return a function that runs the command and returns its report."""

    def run_command(*arguments):
        run_cli("eval", *arguments, "--report", tmp_path / "report.json")
        return json.loads((tmp_path / "report.json").read_text())

    return run_command


def test_domains_have_equal_weight_and_the_report_has_a_contact_sheet(run_cli, tmp_path):
    datasets = (make_pairs(tmp_path / "small", 1), make_pairs(tmp_path / "[bold]large:star:", 4))
    table = run_cli("eval", *datasets, "--report", tmp_path / "report.json").out
    report = json.loads((tmp_path / "report.json").read_text())
    small_domain, large_domain = report["domains"].values()
    for name in ("psnr", "ssim", "mae", "lab_rmse", "cdd"):
        assert report[name] == pytest.approx((small_domain[name] + large_domain[name]) / 2)
    assert f"{report['shadow']['psnr']:.2f} ({report['input']['shadow']['psnr']:.2f})" in table
    assert "\n[bold]large:star:  whole " in table
    assert Image.open(tmp_path / "report.json.jpg").width > 1000


def test_dataset_with_masks_and_no_targets_is_scored_by_cdd(run_eval, tmp_path):
    for role, pixels in (("input", make_shadow_image(320, 192)), ("mask", make_shadow_mask(320, 192))):
        (tmp_path / "data" / role).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "data" / role / "a.png")
    report = run_eval(tmp_path / "data")
    assert report["cdd"] < report["input"]["cdd"] / 3
    assert report["shadow_gain"] > 1.5
    assert "psnr" not in report


def test_model_that_needs_a_mask_gets_the_mask_derived_from_the_target(run_eval, tmp_path):
    run_directory = tmp_path / "run"
    save_checkpoint(build_tiny_model("shadowformerpp"), run_directory / "model.safetensors")
    remover = Remover(run_directory, threads=1, mode="tiled")
    input_image = make_shadow_image()
    target = make_target_image()
    mask = derive_mask(input_image, target)

    report = run_eval(make_pairs(tmp_path / "data", 1), "--model", run_directory, "--mode", "tiled")

    assert report["derived_input_masks"] == 1
    assert report["psnr"] == pytest.approx(compute_psnr(remover.remove(input_image, mask=mask), target))
    assert report["psnr"] != pytest.approx(compute_psnr(remover.remove(input_image, mask=~mask), target))


@pytest.mark.parametrize("protocol", ["native", "legacy"])
def test_model_and_its_saved_results_get_the_same_score(run_cli, run_eval, tmp_path, protocol):
    dataset = make_pairs(tmp_path / "data")
    arguments = (dataset, "--protocol", protocol)
    run_cli("remove", dataset / "input", tmp_path / "results")
    report = run_eval(*arguments)
    assert report["psnr"] > report["input"]["psnr"] + 6
    assert run_eval(*arguments, "--predictions", tmp_path / "results")["psnr"] == pytest.approx(report["psnr"])
    assert run_eval(*arguments, "--predictions", dataset / "input")["psnr_gain"] == 0


def test_missing_result_is_named(run_failing_cli, tmp_path):
    dataset = make_pairs(tmp_path / "data")
    shutil.copytree(dataset / "input", tmp_path / "results", ignore=shutil.ignore_patterns("1.png"))
    assert "1.png: has no result" in run_failing_cli("eval", dataset, "--predictions", tmp_path / "results")


def test_behaviour_metrics_are_reported(run_eval, tmp_path):
    metrics = run_eval(make_pairs(tmp_path / "data", 1), "--behaviour")["behaviour"]
    assert 0 < metrics["flicker_percent"] < 2
    assert abs(metrics["trail_loss_db"]) < 0.5
    assert metrics["rim_rmse"] < metrics["bilinear_rim_rmse"]
    assert metrics["wide_gain_db"] > 6
    assert 40 < metrics["print_contrast_percent"] < 110
    assert metrics["false_edge_percent"] < metrics["input_false_edge_percent"]
    assert metrics["target_flow_error"] < metrics["flow_error"] < metrics["input_flow_error"]

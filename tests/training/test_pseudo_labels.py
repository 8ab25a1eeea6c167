import numpy as np
import pytest
import torch

from unshade.construction.local_agents import LocalEditor
from unshade.models.checkpoint import save_checkpoint
from unshade.models.inference import predict_image
from unshade.training.pseudo_labels import self_training
from unshade.training.pseudo_labels.distillation import add_teacher_labels
from unshade.training.pseudo_labels.foreground_segmenter import select_foreground_mask
from unshade.training.pseudo_labels.label_cache import load_labels, save_labels
from unshade.training.sampling.stored_images import UnpairedImage

from support.media import compute_psnr_gain, make_shadow_image
from support.tiny_models import build_tiny_model, make_shadow_mask

IMAGE = make_shadow_image(320, 192)
MASK = make_shadow_mask(320, 192)


def label_image(shadow_probability, foreground_alpha=0):
    """Label `IMAGE` with a probability and a foreground alpha that are constant in `MASK`, and zero outside it."""
    probability = np.where(MASK, shadow_probability, 0).astype(np.float32)
    foreground = np.where(MASK, foreground_alpha, 0).astype(np.uint8)
    return self_training.create_pseudo_label(IMAGE, probability, foreground, LocalEditor("swift"))


def test_labels_are_computed_once_per_run(run_cli, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(self_training, "SEGMENTER_NAME", "random-tiny")
    monkeypatch.setattr(self_training, "DETECTOR_PRIOR_NAME", "random-tiny")
    monkeypatch.setattr(self_training, "DETECTOR_SAMPLE_COUNT", 30)
    command = ["train", "swift", "--data", dataset, "--out", tmp_path / "run"]
    command += ["--photos", dataset / "target", "--shadow-photos", dataset / "input"]
    assert "detector" in run_cli(*command, "--init", "swift", "--max-steps", 1, "--batch-size", 4).err
    messages = run_cli(*command, "--resume", "--max-steps", 2).err
    assert "detector" not in messages
    assert "step 2/2" in messages


def test_label_cache_round_trips_only_for_the_same_images(tmp_path):
    rng = np.random.default_rng(0)
    path = tmp_path / "labels.npz"
    label = UnpairedImage(*(rng.integers(0, 256, shape, np.uint8) for shape in (IMAGE.shape, MASK.shape, MASK.shape)))
    save_labels(path, [IMAGE], [label])
    (loaded_label,) = load_labels(path, [IMAGE])
    assert all(map(np.array_equal, loaded_label, label))
    assert load_labels(path, [IMAGE[::-1]]) is None


def test_truncated_label_cache_is_ignored(tmp_path):
    images = [np.zeros((8, 8, 3), np.uint8)]
    path = tmp_path / "labels.npz"
    save_labels(path, images, [UnpairedImage.create_unlabelled(images[0])])
    content = path.read_bytes()
    for byte_count in (0, len(content) // 2):
        path.write_bytes(content[:byte_count])
        assert load_labels(path, images) is None


def test_pseudo_label_removes_a_confident_shadow():
    label = label_image(0.95)
    assert compute_psnr_gain(label.image) > 8
    assert np.median(label.label_uncertainty[MASK]) < 60


def test_pseudo_label_keeps_a_possible_shadow_and_marks_it_uncertain():
    label = label_image(0.6)
    assert np.array_equal(label.image, IMAGE)
    assert np.median(label.label_uncertainty[MASK]) == 255
    assert np.median(label.label_uncertainty[~MASK]) == 0


def test_pseudo_label_keeps_foreground_below_shadow_threshold():
    label = label_image(0.8, foreground_alpha=255)
    assert np.array_equal(label.image, IMAGE)
    assert label.label_uncertainty.max() == 0
    assert label.foreground.any()


def test_pseudo_label_removes_foreground_above_shadow_threshold():
    label = label_image(0.95, foreground_alpha=255)
    assert compute_psnr_gain(label.image) > 8
    assert not label.foreground.any()


def test_foreground_is_the_largest_component_of_a_confident_non_background_mask():
    logits = np.full((60, 80), -1, np.float32)
    logits[20:50, 30:60] = 1
    logits[5:10, 5:10] = 1
    foreground = select_foreground_mask(np.array([-logits, logits]), np.array([0.99, 0.9]))
    assert foreground[25:45, 35:55].min() == 255
    assert foreground[:15].max() == 0
    assert not select_foreground_mask(logits[None], np.array([0.5])).any()


@pytest.mark.parametrize("name", ["shadowformerpp-mf", "homoformer"])
def test_teacher_labels_pairs_and_unpaired_images(image_store, tmp_path, name):
    teacher = build_tiny_model(name)
    save_checkpoint(teacher, tmp_path / "model.safetensors")
    groups = add_teacher_labels(tmp_path, image_store, torch.device("cpu")).distilled_pairs
    assert [len(group) for group in groups] == [3, 3]
    pair = groups[1][0]
    assert not np.array_equal(pair.input, pair.target)
    if not teacher.info.needs_mask:
        assert np.array_equal(pair.target, predict_image(teacher, pair.input))

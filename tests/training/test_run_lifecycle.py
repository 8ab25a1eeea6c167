"""A run's lifecycle: signals, locking, resuming, and validation data."""

import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from unshade.data.datasets import find_pairs
from unshade.errors import ModelError
from unshade.training.callbacks import TrainingInterruptedError
from unshade.training.lightning_module import TrainingModule
from unshade.training.presets import PRESETS
from unshade.training.recipe import LossWeights, Stage
from unshade.training.recipe_io import dump_recipe
from unshade.training.trainer import train_model
from unshade.training.training_data import TrainingData

from support.media import make_pairs
from support.processes import start_process
from support.tiny_models import SETTINGS

RECIPE = replace(
    PRESETS["shadowformerpp"],
    model=SETTINGS["shadowformerpp-mf"],
    steps=6,
    stages=(Stage(1.0, (64, 64), 2),),
    loss=LossWeights(l1=1.0),
    mixup_from=0.2,
    save_every=4,
    precision="fp32",
)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "recipe.yaml").write_text(dump_recipe(RECIPE))
    return ["train", "shadowformerpp-mf", "--config", tmp_path / "recipe.yaml", "--out", tmp_path / "run"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_the_current_step_and_resumes_to_the_same_weights(
    dataset, tmp_path, monkeypatch, log_messages, signal_number
):
    def send_signal(module, batch, index):
        if module.global_step == 2:
            signal.raise_signal(signal_number)

    data = TrainingData(find_pairs(dataset)[:2], validation_pairs=find_pairs(dataset)[2:])
    train_model(RECIPE, tmp_path / "uninterrupted", data)
    original_handler = signal.signal(signal_number, signal.default_int_handler)  # A background job ignores SIGINT.
    with monkeypatch.context() as patch:
        patch.setattr(TrainingModule, "on_train_batch_start", send_signal)
        with pytest.raises(TrainingInterruptedError, match="saved at step 3"):
            train_model(RECIPE, tmp_path / "run", data)
    assert signal.signal(signal_number, original_handler) is signal.default_int_handler
    log_messages.clear()
    train_model(RECIPE, tmp_path / "run", data, resume=True)
    expected = load_file(tmp_path / "uninterrupted/model.safetensors")
    actual = load_file(tmp_path / "run/model.safetensors")
    assert all(torch.equal(tensor, actual[name]) for name, tensor in expected.items())
    assert re.findall(r"step (\d)  validation", " ".join(log_messages)) == ["4"]


def test_sigterm_stops_every_ddp_process_and_a_concurrent_run_is_rejected(command, dataset, run_cli, tmp_path):
    flags = ["--data", dataset, "--max-steps", 100_000, "--devices", 2]
    with start_process(sys.executable, "-m", "unshade", *command, *flags, stderr=subprocess.PIPE) as child:
        next(line for line in child.stderr if "parameters to train" in line)
        assert "another run" in run_cli(*command, "--data", dataset, "--set", "seed=2", code=1).err
        next(line for line in child.stderr if line.startswith("step"))
        child.terminate()
        output = child.stderr.read()
        assert child.wait(60) == 1
    (step,) = re.findall(r"saved at step (\d+)", output)
    assert "Traceback" not in output
    assert torch.load(tmp_path / "run/state.ckpt")["global_step"] == int(step)
    assert "seed: 0" in (tmp_path / "run/recipe.yaml").read_text()


def test_resume_rejects_other_data_and_a_corrupt_state(command, dataset, run_cli, run_failing_cli, tmp_path):
    run_cli(*command, "--data", dataset, "--max-steps", 1)
    command += ["--resume", "--max-steps", 2, "--data"]
    assert "trained with other --data" in run_failing_cli(*command, make_pairs(tmp_path / "other", 2))
    assert "trained with other --adjust-colours" in run_failing_cli(*command, dataset, "--adjust-colours")
    state_path = tmp_path / "run/state.ckpt"
    state = state_path.read_bytes()
    middle = len(state) // 2
    for corrupt_state in (b"", state[:middle], state[:middle] + b"?" * 999 + state[middle + 999 :]):
        state_path.write_bytes(corrupt_state)
        assert "state.ckpt: is corrupt" in run_failing_cli(*command, dataset)
    state_path.write_bytes(state)
    assert "step 2/2" in run_cli(*command, shutil.copytree(dataset, tmp_path / "moved")).err


def test_state_without_data_digests_resumes(command, dataset, run_cli, tmp_path):
    run_cli(*command, "--data", dataset, "--max-steps", 1)
    state = torch.load(tmp_path / "run/state.ckpt")
    del state["data_digests"]
    torch.save(state, tmp_path / "run/state.ckpt")
    assert "step 2/2" in run_cli(*command, "--data", dataset, "--resume", "--max-steps", 2).err


def test_validation_excludes_training_inputs(command, dataset, run_cli, run_failing_cli, tmp_path):
    assert "every pair is also in --data" in run_failing_cli(*command, "--data", dataset, "--val", dataset)
    (tmp_path / "pairs.csv").write_text(f"input,target\n{dataset}/input/0.png,{dataset}/target/0.png\n")
    assert "skipping 1 pairs" in run_cli(*command, "--data", tmp_path, "--val", dataset, "--max-steps", 1).err


def test_unavailable_prior_names_the_alternatives(run_failing_cli, dataset, tmp_path):
    (tmp_path / "empty").mkdir()
    flags = ["--set", "model.width=4", "--set", "model.semantic=none", "--set", f"model.depth={tmp_path / 'empty'}"]
    message = run_failing_cli("train", "pf-mf", "--data", dataset, "--out", tmp_path / "run", *flags)
    assert "model.depth=none" in message
    assert message.endswith("(--random-priors)")


def test_diverged_run_keeps_its_previous_checkpoint(dataset, tmp_path, monkeypatch):
    def corrupt_weights(module, batch, index):
        if module.global_step == 4:
            next(module.model.parameters()).data.fill_(torch.nan)

    monkeypatch.setattr(TrainingModule, "on_train_batch_start", corrupt_weights)
    with pytest.raises(ModelError, match="diverged by step 6"):
        train_model(RECIPE, tmp_path, TrainingData(find_pairs(dataset)))
    assert torch.load(tmp_path / "state.ckpt")["global_step"] == 4
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "model.safetensors").values())

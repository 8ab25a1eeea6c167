"""Check that a run's saved state is intact, and is resumed with the data that it was trained on."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch

from unshade.errors import ConfigError, ModelError
from unshade.training.recipe_io import RECIPE_FILENAME

STATE_FILENAME = "state.ckpt"
"""Lightning's checkpoint, which includes the optimiser's state. A run resumes from it."""
DIGESTS_KEY = "data_digests"
"""The state's entry that maps each data option to a digest. States from 0.6.0 and earlier lack it."""


def check_resumable(run_directory: Path, data_digests: Mapping[str, str]) -> None:
    """Check that a run can be resumed.

    Args:
        run_directory: The run's directory.
        data_digests: The result of `TrainingData.compute_digests` for the current data.

    Raises:
        ModelError: If the state or the recipe is missing, or the state is corrupt.
        ConfigError: If the run was trained on other data.
    """
    state_path = run_directory / STATE_FILENAME
    advice = f"start a new run from its weights with `init={run_directory}`"
    if not state_path.is_file():
        raise ModelError(f"{run_directory}: contains no run to resume")
    if not (run_directory / RECIPE_FILENAME).is_file():
        raise ModelError(f"{run_directory / RECIPE_FILENAME}: is missing; {advice}")
    try:
        with zipfile.ZipFile(state_path) as archive:  # PyTorch writes CRCs, but does not verify them.
            if corrupt_member := archive.testzip():
                raise zipfile.BadZipFile(corrupt_member)
        saved_digests = torch.load(state_path, "cpu", weights_only=True).get(DIGESTS_KEY, {})
    except Exception as error:  # zipfile's, pickle's and PyTorch's errors share no narrower base.
        raise ModelError(f"{state_path}: is corrupt or unreadable; {advice}") from error
    changed_keys = [key for key, digest in saved_digests.items() if data_digests.get(key) != digest]
    if changed_keys:
        options = ", ".join(f"`{key}`" for key in changed_keys)
        raise ConfigError(f"{run_directory}: was trained with other {options}; pass the same data, or {advice}")

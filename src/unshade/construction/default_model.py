"""Choose the model that makes masks and local edits."""

from pathlib import Path

from unshade.construction.output_directory import read_stored_settings
from unshade.runtime.bundled_models import BUNDLED_MODELS


def get_best_model_name() -> str:
    """Return the name of the bundled model with the highest validation score."""
    return max(BUNDLED_MODELS, key=lambda name: BUNDLED_MODELS[name].uiuc_psnr)


def get_default_model(output_path: Path) -> str:
    """Choose the model for a run that names none.

    Args:
        output_path: The dataset's directory, which need not exist.

    Returns:
        The model that the dataset was constructed with, so that it continues unchanged; or else the best one.
    """
    return str(read_stored_settings(output_path).get("local_model") or get_best_model_name())

"""Build the model that a new run starts from."""

from dataclasses import asdict, replace
from pathlib import Path

from unshade.errors import ConfigError, ModelError
from unshade.models.base import Model
from unshade.models.checkpoint import load_checkpoint
from unshade.models.errors import PretrainedModelError
from unshade.models.homoformer import HomoFormer, HomoFormerSettings
from unshade.models.prior_fusion import FusionSettings, PriorFusion
from unshade.models.registry import Settings, build_model
from unshade.models.swift import ENCODER, Swift, SwiftSettings


def build_untrained_model(settings: Settings) -> Model:
    """Build a model, with errors that name the recipe's settings.

    Args:
        settings: The recipe's `model`.

    Returns:
        The model, with its frozen priors loaded.

    Raises:
        ConfigError: If `settings` are invalid.
        ModelError: If a pretrained network cannot be loaded.
    """
    try:
        return build_model(settings)
    except ValueError as error:
        raise ConfigError(f"model: {error}") from error
    except PretrainedModelError as error:
        if not isinstance(settings, FusionSettings):
            raise
        setting_name = "semantic" if error.name == settings.semantic else "depth"
        raise ModelError(
            f"{error}, or train without it (`set=model.{setting_name}=none`) or with random weights (`random_priors`)"
        ) from error


def initialise_model(settings: Settings, checkpoint_path: Path | None) -> Model:
    """Build a new run's model.

    Args:
        settings: The recipe's `model`.
        checkpoint_path: A checkpoint with the same settings, or a HomoFormer to use as the backbone of a HomoFormer
            or PF model. If None, the weights are random, except that `swift` downloads a pretrained encoder.

    Returns:
        The model.

    Raises:
        ConfigError: If `settings` are invalid.
        ModelError: If the checkpoint does not match `settings`, or a file cannot be loaded.
    """
    if checkpoint_path is None:
        if not isinstance(settings, SwiftSettings):
            return build_untrained_model(settings)
        try:
            return Swift(settings, pretrained=True)
        except (OSError, RuntimeError) as error:
            raise ModelError(f"timm/{ENCODER}: cannot be downloaded; go online, or pass `init=swift`") from error
    loaded_model = load_checkpoint(checkpoint_path)
    if isinstance(loaded_model, Swift) and isinstance(settings, SwiftSettings):
        loaded_model.settings = replace(loaded_model.settings, caution=settings.caution)  # No weight depends on it.
    if loaded_model.settings == settings:
        return loaded_model
    if isinstance(loaded_model, HomoFormer) and isinstance(settings, HomoFormerSettings):
        model = build_untrained_model(settings)
        backbone = model.backbone if isinstance(model, PriorFusion) else model
        assert isinstance(backbone, HomoFormer)
        try:
            backbone.load_compatible_weights(loaded_model)
        except ValueError as error:
            raise ModelError(f"{checkpoint_path}: cannot initialise this run; {error}") from error
        return model
    if type(loaded_model.settings) is not type(settings):
        raise ModelError(
            f"{checkpoint_path}: is a {loaded_model.architecture} checkpoint, which this preset cannot start from"
        )
    differences = asdict(loaded_model.settings).items() - asdict(settings).items()
    assignments = sorted(f"model.{name}={value}" for name, value in differences)
    raise ModelError(f"{checkpoint_path}: differs from this recipe; it has {', '.join(assignments)}")

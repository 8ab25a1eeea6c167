"""The architectures, and building one from its settings."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from unshade.models.base import Model
from unshade.models.homoformer import HomoFormer, HomoFormerSettings
from unshade.models.large import Large, LargeSettings
from unshade.models.prior_fusion import FusionSettings, PriorFusion
from unshade.models.shadowformerpp import ShadowFormerPP, ShadowFormerSettings
from unshade.models.swift import Swift, SwiftSettings

Settings = SwiftSettings | LargeSettings | ShadowFormerSettings | HomoFormerSettings
MODELS: dict[type, type[Model]] = {
    SwiftSettings: Swift,
    LargeSettings: Large,
    ShadowFormerSettings: ShadowFormerPP,
    HomoFormerSettings: HomoFormer,
    FusionSettings: PriorFusion,
}
SETTINGS: dict[str, Callable[..., Any]] = {model.architecture: settings for settings, model in MODELS.items()}


def build_model(settings: Settings) -> Model:
    """Build an untrained model, and load any frozen backbones that it has.

    Args:
        settings: The settings, whose type selects the architecture.

    Returns:
        The model.

    Raises:
        ValueError: If a setting is invalid.
        ModelError: If a backbone cannot be loaded.
    """
    return MODELS[type(settings)](settings)


def rebuild_with_input_size(model: Model, size: int) -> Model:
    """Copy a model, with another input size.

    Args:
        model: The source of the settings and weights.
        size: The size of the square input. A model that takes any shape gets that square's area.

    Returns:
        The copy, in evaluation mode.

    Raises:
        ValueError: If the architecture does not support `size`.
    """
    change = {"side": size} if model.info.side else {"working_pixels": size**2}
    resized = build_model(replace(model.settings, **change))
    resized.load_state_dict(model.state_dict())
    return resized.eval()

"""The named recipes that `unshade train` starts from."""

from dataclasses import replace
from typing import Any

from unshade.models.homoformer import HomoFormerSettings
from unshade.models.large import LargeSettings
from unshade.models.prior_fusion import FusionSettings
from unshade.models.shadowformerpp import ShadowFormerSettings
from unshade.training.recipe import LabelSettings, LossWeights, Recipe, SampleWeights, Stage

_PAPER_BASE = Recipe(steps=None, optimiser="adam", learning_rate=1e-4, weight_decay=0.0, warmup_steps=0, decay_from=0.0)
_SHADOWFORMER = replace(
    _PAPER_BASE,
    model=ShadowFormerSettings(),
    epochs=200,
    samples="resized",
    stages=(Stage(1.0, (224, 224), 16),),
    loss=LossWeights(l1=1.0, ssim=0.5, perceptual=0.2, prior=0.3),
    schedule="constant",
)
_PF = replace(
    _PAPER_BASE,
    model=FusionSettings(),
    epochs=100,
    samples="cropped",
    stages=(Stage(1.0, (384, 384), 16),),
    loss=LossWeights(charbonnier=1.0),
    schedule="cosine",
    final_rate=1e-6,
    drop_path=0.1,
)
GROUP_WEIGHTS = {
    "pair/documents": 0.55,
    "clean/houses": 0.7,
    "clean/documents": 0.5,
    "clean/faces": 0.4,
    "clean/camvid": 2.5,
    "clean/kitti": 2.0,
    "unlabelled/gong": 1.5,
    "unlabelled/lalonde": 2.0,
}
"""For the bundled models' manifest: more roads and outdoor shadows, and fewer of the large indoor groups."""
SYNTHETIC_FRACTIONS = {
    "real": 0.15,
    "on_ground": 0.13,
    "on_photos": 0.21,
    "on_roads": 0.1,
    "on_close_ups": 0.09,
    "scenes": 0.32,
}


def _build_mix(*, real_plain: float, unchanged: float, labelled: float, on_worn_paint: float = 0.0) -> SampleWeights:
    """Return a mix in which `SYNTHETIC_FRACTIONS` divide the frequency that the arguments leave of 1."""
    remainder = 1 - real_plain - unchanged - labelled - on_worn_paint
    return SampleWeights(
        real_plain=real_plain,
        unchanged=unchanged,
        labelled=labelled,
        on_worn_paint=on_worn_paint,
        road_markings=0.65,
        groups=GROUP_WEIGHTS,
        **{name: round(remainder * fraction, 3) for name, fraction in SYNTHETIC_FRACTIONS.items()},
    )


_EVERYDAY_BASE = Recipe(max_gradient_norm=1.0, average_decay=0.996, decay_from=0.2)
_SWIFT = replace(
    _EVERYDAY_BASE,
    steps=10_000,
    stages=(Stage(1.0, (256, 192), 16),),
    mix=_build_mix(real_plain=0.32, unchanged=0.05, labelled=0.25, on_worn_paint=0.125),
    labels=LabelSettings(rounds=(0.0, 0.5), scales=(1.0, 1.5), threshold=0.7, lit_weight=0.4, uncertain_weight=0.1),
    loss=LossWeights(field=1.0, consistency=0.08),
    learning_rate=5e-4,
    encoder_rate=1.0,
    weight_decay=0.02,
    freeze_batch_norm=True,
    warmup_steps=60,
)
_EVERYDAY_PAPER_BASE = replace(
    _EVERYDAY_BASE,
    steps=8000,
    aspect_ratio=1.33,
    mix=_build_mix(real_plain=0.45, unchanged=0.11, labelled=0.1),
    loss=LossWeights(charbonnier=1.0, weighted=True),
    weight_decay=0.03,
    warmup_steps=100,
)
PRESETS = {
    "swift": _SWIFT,
    "swift-gpu": replace(
        _SWIFT,
        steps=20_000,
        stages=(Stage(1.0, (256, 192), 152),),
        reuse=8,
        mix=_build_mix(real_plain=0.3, unchanged=0.09, labelled=0.19, on_worn_paint=0.06),
        labels=LabelSettings(rounds=_SWIFT.labels.rounds),
        loss=LossWeights(field=1.0, consistency=0.12),
        learning_rate=1.5e-3,
        encoder_rate=0.6,
        freeze_batch_norm=False,
        warmup_steps=300,
        decay_from=0.3,
        compile=True,
        save_every=2000,
    ),
    "large": replace(
        _EVERYDAY_BASE,
        model=LargeSettings(),
        steps=12_000,
        stages=(Stage(1.0, (448, 320), 32),),
        reuse=2,
        mix=_build_mix(real_plain=0.385, unchanged=0.08, labelled=0.13),
        labels=LabelSettings(rounds=(0.2, 0.42, 0.68), scales=(1.0,), lit_weight=0.5, uncertain_weight=0.05),
        learning_rate=1.2e-3,
        adapter_rate=0.25,
        weight_decay=0.05,
        warmup_steps=200,
        decay_from=0.25,
    ),
    "shadowformerpp": _SHADOWFORMER,
    "shadowformerpp-mf": replace(
        _EVERYDAY_PAPER_BASE,
        model=ShadowFormerSettings(needs_mask=False),
        stages=(Stage(1.0, (224, 224), 64),),
        loss=replace(_EVERYDAY_PAPER_BASE.loss, ssim=0.5, prior=0.03),
        learning_rate=1e-3,
    ),
    "homoformer": replace(_PF, model=HomoFormerSettings(), learning_rate=2e-4),
    "pf": _PF,
    "pf-mf": replace(_PF, model=FusionSettings(needs_mask=False, pyramid_width=10)),
    "pf-mf-small": replace(
        _EVERYDAY_PAPER_BASE,
        model=FusionSettings(
            needs_mask=False, side=256, width=16, semantic="facebook/dinov2-base", semantic_side=224, depth=None
        ),
        stages=(Stage(1.0, (256, 256), 24),),
        learning_rate=1.5e-3,
    ),
}
_FROM_SCRATCH: dict[str, Any] = {
    "labels": replace(_SWIFT.labels, rounds=(0.3, 0.6)),
    "learning_rate": 2e-3,
    "encoder_rate": 0.35,
    "weight_decay": 0.04,
    "freeze_batch_norm": False,
    "decay_from": 0.3,
}
FROM_SCRATCH_PRESETS = PRESETS | {
    "swift": replace(_SWIFT, steps=70_000, stages=Recipe.stages, warmup_steps=150, **_FROM_SCRATCH),
    "swift-gpu": replace(PRESETS["swift-gpu"], steps=60_000, **_FROM_SCRATCH),
}
"""The presets for a run with no initial checkpoint. `swift`'s are otherwise tuned to continue from trained weights."""

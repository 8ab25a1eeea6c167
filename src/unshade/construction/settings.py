"""The settings that determine a dataset's triplets. `--help` imports this module, so it needs no other."""

from dataclasses import dataclass
from typing import Literal, get_args

Provider = Literal["openai", "local"]
Quality = Literal["low", "medium", "high"]
Variant = Literal["probe", "retry", "visual", "retinex", "regional"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that affects the triplets. The field names are stored in `construction.json`.

    Attributes:
        editor: What generates the candidates.
        judge: What evaluates and selects them.
        edit_model: The remote editor's model.
        judge_model: The remote judge's model.
        quality: The remote editor's quality level.
        local_model: The local editor's model, which also makes the masks if there are none.
        prompts: "generic", "physics", or a directory of prompt files.
        variant: The last stage to run. Each includes those before it, as the rows of the paper's table 2(b) do.
        segmenter: "felzenszwalb", or a SAM model's name on Hugging Face, or its directory.
        keep_lit: Whether the target has the input's own pixels away from the shadow.
        normalise: Whether the editor first brings each input to a uniform image quality.
        max_side: The limit on a case's width and height, in pixels. A larger case is downsampled.
        crop: The size in pixels of the square windows to crop from larger images, or None for whole images.
        crops: The maximum number of windows from each image.
        scene_folders: Whether each directory of images is a single scene.
        test_share: The fraction of scenes in the test split.
    """

    editor: Provider = "openai"
    judge: Provider = "openai"
    edit_model: str = "gpt-image-2.6-flare"
    judge_model: str = "gpt-6.1-terra"
    quality: Quality = "medium"
    local_model: str = "swift"
    prompts: str = "physics"
    variant: Variant = "regional"
    segmenter: str = "felzenszwalb"
    keep_lit: bool = True
    normalise: bool = False
    max_side: int = 1536
    crop: int | None = None
    crops: int = 2
    scene_folders: bool = False
    test_share: float = 0.1

    @property
    def is_paid(self) -> bool:
        """Whether the editor or the judge is remote."""
        return "openai" in (self.editor, self.judge)

    def includes_stage(self, stage: Variant) -> bool:
        """Check whether the workflow runs a stage.

        Args:
            stage: The stage's name.

        Returns:
            True if `stage` is `variant`, or comes before it.
        """
        return get_args(Variant).index(self.variant) >= get_args(Variant).index(stage)

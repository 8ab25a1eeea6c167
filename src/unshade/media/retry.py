"""Restart a conversion that finds, part-way through its source, that the output's header is unsuitable."""

from dataclasses import dataclass, field

from unshade.media.frame_format import FrameFormat


@dataclass
class OutputRequirements:
    """The constraints on an output that earlier attempts found. Nearly every source needs only one attempt.

    Attributes:
        frame_format: a format that holds every frame, where the first frame's does not.
        converted_tracks: the indices of the audio tracks that cannot be copied.
        aac_configurations: the configuration of each ADTS track that is copied to AVI, by index.
        rate_multiplier: the factor by which an AVI's frame rate exceeds the source's nominal rate.
    """

    frame_format: FrameFormat | None = None
    converted_tracks: frozenset[int] = frozenset()
    aac_configurations: dict[int, bytes] = field(default_factory=dict)
    rate_multiplier: int = 1


class RetryError(Exception):
    """The `OutputRequirements` have been updated, and the conversion must start again."""

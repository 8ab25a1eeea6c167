"""The error for a pretrained network that cannot be loaded. It needs no torch."""

import re

from unshade.errors import ModelError


class PretrainedModelError(ModelError):
    """A network cannot be downloaded from Hugging Face, or read from its cache or directory.

    Args:
        name: the repository or directory.
        role: what the network is used as, such as "prior".
        cause: the loader's error. Its first sentence is quoted, since the rest is advice for the loader's own API.
    """

    def __init__(self, name: str, role: str, cause: Exception) -> None:
        first_sentence = re.split(r"\.\s", " ".join(str(cause).split()), maxsplit=1)[0].rstrip(".")
        super().__init__(f"{name}: this {role} cannot be loaded ({first_sentence}); check the name and the network")
        self.name = name

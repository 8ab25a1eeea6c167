"""The content of an output: the corrected image, the input and the result side by side, or the matte."""

from typing import Literal

View = Literal["result", "compare", "matte"]

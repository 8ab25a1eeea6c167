"""Array aliases and `Size`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
"""Always float32; NumPy's type hints lose the precision in arithmetic."""
UInt8Array = NDArray[np.uint8]
UIntArray = NDArray[np.unsignedinteger[Any]]
"""uint8 or uint16."""
BoolMask = NDArray[np.bool_]
"""(h, w), true in shadow."""
Array = Any
"""An array of the library that an `ArrayOps` implementation uses."""
Size = tuple[int, int]
"""(width, height)."""

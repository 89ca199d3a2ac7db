"""Do the arithmetic on embedding vectors: classify, match and cluster them, and audit a classifier.

`classifier` learns labels from examples. `policy` decides where a language model should help the
classifier, and `agreement` and `audit` certify how often the two agree. `matching` joins texts to a
master list, and `clusters` finds themes.

Nothing here does I/O or reads a clock. Long calculations call a `Pause` between their blocks, so
that the caller can make way for other work, or end the calculation by raising.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Vectors = NDArray[np.floating[Any]]
"""A matrix with a unit vector in each row."""
Targets = NDArray[np.bool_]
"""A row for each example and a column for each label of each field, set where the label is true."""
Indexes = NDArray[np.intp]
Pause = Callable[[], None]

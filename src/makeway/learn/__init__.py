"""Arithmetic on embedding vectors: a classifier, its comparison with a model, and audits.

Nothing here has I/O or a clock. Long calculations call a `Pause` between their blocks, so that the
caller can make way for other work, or end the calculation by raising.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Vectors = NDArray[np.floating[Any]]
"""One vector of length 1 in each row."""
Targets = NDArray[np.bool_]
"""A row for each example and a column for each label of each field. The true labels are set."""
Indexes = NDArray[np.intp]
Pause = Callable[[], None]

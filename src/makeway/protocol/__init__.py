"""What fronts and back ends say to each other, as plain, picklable data, and helpers for both."""

from typing import Any

Json = dict[str, Any]

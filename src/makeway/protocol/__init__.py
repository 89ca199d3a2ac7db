"""What fronts and back ends say to each other, as plain, picklable data, and helpers for both."""

from typing import Any, Literal

Json = dict[str, Any]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

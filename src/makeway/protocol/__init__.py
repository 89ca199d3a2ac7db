"""Define what the interfaces (HTTP, Python, jobs) and the back ends that run models exchange.

A caller builds a `request.Request` and hands it to a `backend.Backend`, which answers with
`events`. Requests and events are plain data that can be pickled, so they can cross to a worker
process. Every request that a back end accepts ends with exactly one `Done`. The other modules hold
the parts of a request, the engine's settings, and the checks that both sides use.
"""

from typing import Any, Literal

Json = dict[str, Any]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

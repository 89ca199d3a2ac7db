"""Provide the threads that turn one model's requests into tokens and grammars.

Each lane has one thread pool for quick requests and another for slow ones. So a plain chat never
waits behind a job, a grammar or a huge prompt.
"""

from concurrent.futures import ThreadPoolExecutor

from makeway.protocol.conversation import Conversation
from makeway.protocol.request import LANES, Request

_THREADS = 4
_LONG_TEXT, _MANY_MESSAGES = 2**16, 500


class Preparers:
    def __init__(self) -> None:
        self._pools = {
            (lane, is_quick): ThreadPoolExecutor(_THREADS, f"makeway-{lane}")
            for lane in LANES
            for is_quick in (True, False)
        }

    def of(self, request: Request) -> ThreadPoolExecutor:
        return self._pools[request.lane, _is_quick(request)]


def _is_quick(request: Request) -> bool:
    chat = request.prompt
    if isinstance(chat, Conversation) and (
        chat.tools or chat.images or len(chat.messages) > _MANY_MESSAGES
    ):
        return False
    return request.length <= _LONG_TEXT and not request.constraint

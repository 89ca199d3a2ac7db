"""Provide a back end that answers with the first choice, or else with the prompt in capitals."""

import threading

from makeway.errors import ContextLengthError
from makeway.protocol.backend import ModelInfo
from makeway.protocol.events import Done, Text


class ScriptedBackend:
    def __init__(self, fingerprint="scripted", *, remembers=True):
        self.info = ModelInfo("scripted", "cpu", ctx=200, max_seqs=16, fingerprint=fingerprint)
        self.asked = [] if remembers else None
        self.requests = []
        self.held = None
        """If a test sets `held` to a dict, requests wait in the dict until `release` is called."""
        self._lock = threading.Lock()

    def tokenize(self, request):
        return list(request.prompt.messages[-1].content.encode())

    def generate(self, request, sink):
        text = request.prompt.messages[-1].content
        if len(text) >= self.info.ctx:
            raise ContextLengthError("Too long.")
        with self._lock:
            if self.asked is not None:
                self.asked.append(text)
                self.requests.append(request)
            is_choice = request.constraint and request.constraint.kind == "choice"
            text = request.constraint.value[0] if is_choice else text.upper()
            if self.held is not None:
                self.held[request.id] = text, sink
                return
        self._answer(text, sink)

    def release(self, count):
        with self._lock:
            released = [self.held.pop(key) for key in list(self.held)[:count]]
        for text, sink in released:
            self._answer(text, sink)

    def cancel(self, request_id):
        with self._lock:
            held = (self.held or {}).pop(request_id, None)
        if held:
            held[1](Done("cancelled"))

    def _answer(self, text, sink):
        sink(Text(text))
        sink(Done("stop"))

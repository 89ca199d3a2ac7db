"""Send requests straight to the vLLM back end, and feed it replies that were never recorded."""

from queue import SimpleQueue

from makeway.backends.vllm.dispatcher import Dispatcher
from makeway.protocol.answer import Answer
from makeway.protocol.events import Done


def ask(backend, request):
    events, answer, event = SimpleQueue(), Answer(), None
    backend.generate(request, events.put)
    while not isinstance(event, Done):
        answer.add(event := events.get(timeout=60))
    return answer


def reply_with(monkeypatch, chunks):
    async def send(dispatcher, call):
        for chunk in [*chunks, {"choices": [{"finish_reason": "stop"}]}]:
            dispatcher._take(call, chunk)

    monkeypatch.setattr(Dispatcher, "_send", send)

"""Put a request's events back together."""

from makeway.protocol.events import Done, Event, Logprob


class Answer:
    def __init__(self) -> None:
        self._text: list[str] = []
        self.logprobs: list[Logprob] = []
        self.done = Done("cancelled")

    @property
    def text(self) -> str:
        return "".join(self._text)

    def add(self, event: Event) -> None:
        if isinstance(event, Done):
            self.done = event
        else:
            self._text.append(event.text)
            self.logprobs += event.logprobs

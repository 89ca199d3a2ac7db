"""Hold the state of a conversation in the terminal: its model, its settings and its messages."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from makeway.cli.answer import print_answer
from makeway.cli.output import say
from makeway.client.http import Client
from makeway.client.shared_server import connect
from makeway.protocol import Json


@dataclass
class Conversation:
    server: str | None
    model: str | None
    system: str | None
    settings: Json
    """Further fields of each chat request, such as `temperature`."""
    messages: list[Json] = field(default_factory=list)
    images: list[Json] = field(default_factory=list)
    """The images that go with the next message."""
    _first_model: str | None = None
    """The model to restart the shared server with, if it ends during a long silence."""

    def connect(self, model: str | None = None) -> Client:
        client = connect(self.server, model or self.model, say, self._first_model)
        self._first_model = self._first_model or client.first_model
        return client

    def attach(self, paths: list[Path]) -> None:
        if paths:
            from makeway.prompt.image_files import read_image  # Pillow is slow to import.

            self.images += [read_image(path).as_part() for path in paths]

    def ask(self, text: str) -> None:
        """Send a message and print the answer. An interrupted answer is kept as far as it came."""
        content = [*self.images, {"type": "text", "text": text}] if self.images else text
        asked = [*self.messages, {"role": "user", "content": content}]
        pieces: list[str] = []
        opening = [] if self.system is None else [{"role": "system", "content": self.system}]
        self.images = []
        try:
            with closing(self.connect()) as client:
                print_answer(client, {"messages": opening + asked, **self.settings}, pieces)
        finally:
            if pieces:
                self.messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]

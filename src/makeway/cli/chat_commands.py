"""Run the loop of `makeway chat`, and the commands that begin with a slash.

Neither an expected error nor Ctrl-C ends the loop, so the conversation is never lost by accident.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from makeway.cli import chat_settings
from makeway.cli.chat_input import entries, unquoted
from makeway.cli.conversation import Conversation
from makeway.cli.model_argument import is_model_here, model_names
from makeway.cli.output import say
from makeway.cli.saved_chats import SavedChat, path_of, read_chat, saved_names, write_chat
from makeway.errors import MakewayError, RequestError
from makeway.models.library import spellings

_HELP = '''/model NAME      go on with another model; without a name, list the models
/system TEXT     set the system message; without a text, remove it
/set NAME VALUE  set temperature, max_tokens or the like; without a value, reset it
/show            show the model, the system message and the settings
/save NAME       save the conversation under a name, or to FILE.json
/load NAME       go on with a saved conversation; without a name, list them
/image FILE      show an image with the next message
/clear           start a new conversation
/exit            leave, as with /quit, /bye or Ctrl-D

Enter sends. Alt-Enter starts a line, and so does Enter between """ and """.
Ctrl-C stops an answer or drops the line. Tab completes a command.'''
_COMMAND = re.compile(r"/([A-Za-z?]+)(?:\s+(.*))?", re.DOTALL)
"""This matches a command and its argument, but not a path such as /etc/hosts."""
_LEAVING = ("exit", "quit", "bye")


def talk(conversation: Conversation) -> None:
    conversation.connect().close()
    say("/help lists the commands. Ctrl-C stops an answer, and /exit or Ctrl-D leaves.")
    commands = _Commands(conversation)
    for entry in entries(commands):
        command = _COMMAND.fullmatch(entry.strip())
        if command and command[1].lower() in _LEAVING:
            return
        try:
            if command:
                commands.run(command[1].lower(), command[2] or "")
            elif (text := unquoted(entry.strip("\n").rstrip())).strip():
                conversation.ask(text)
        except KeyboardInterrupt:
            say("Stopped.")
        except MakewayError as error:
            say(f"makeway: {error}")


class _Commands(Completer):
    """The slash commands, and their completion with Tab."""

    def __init__(self, conversation: Conversation) -> None:
        self._chat = conversation
        self._own_file: Path | None = None
        """The file that this conversation came from or was saved to, which /save may replace."""
        self._actions: dict[str, Callable[[str], None]] = {
            "model": self._model,
            "system": self._system,
            "set": self._set,
            "show": self._show,
            "save": self._save,
            "load": self._load,
            "image": self._image,
            "clear": self._clear,
            **dict.fromkeys(["help", "?"], lambda _: say(_HELP)),
        }

    def run(self, name: str, argument: str) -> None:
        if name not in self._actions:
            advice = 'To send it as a message, put it between """ and """.'
            raise RequestError(f"There is no command /{name}. See /help. {advice}")
        self._actions[name](argument)

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        command, space, typed = document.text_before_cursor.partition(" ")
        words: list[str] = []
        if command.startswith("/") and not space:
            words, typed = [f"/{name}" for name in (*self._actions, *_LEAVING)], command
        elif command == "/image":
            yield from PathCompleter(expanduser=True).get_completions(Document(typed), event)
        elif command == "/set":
            words = [*chat_settings.NAMES, *chat_settings.SWITCHES]
        elif command == "/load":
            words = saved_names()
        elif command == "/model":
            with suppress(MakewayError):
                words = model_names(self._chat.server)
        yield from (Completion(word, -len(typed)) for word in words if word.startswith(typed))

    def _model(self, name: str) -> None:
        if not name:
            say("\n".join(model_names(self._chat.server)))
            return
        served_as = self._served_name(name)
        self._chat.model = name
        say(f"The model is now {served_as}.")

    def _served_name(self, name: str | None = None) -> str:
        with closing(self._chat.connect(name)) as client:
            listed = client.get("/v1/models")["data"]
            chats = [each["id"] for each in listed if each["kind"] == "chat"]
        matching = [each for each in chats if not client.model or each in spellings(client.model)]
        if name and not matching:
            raise RequestError(f"The server has no chat model {name!r}. See /model.")
        return str(matching[0] if matching else client.model)

    def _system(self, text: str) -> None:
        self._chat.system = unquoted(text) or None
        say("The system message is set." if self._chat.system else "There is no system message.")

    def _set(self, argument: str) -> None:
        name, *rest = argument.split(None, 1) or [""]
        if name == "system":
            self._system("".join(rest))
        elif name:
            self._chat.settings = chat_settings.changed(self._chat.settings, argument)
            say(f"Settings: {self._settings_in_words()}")
        else:
            say(f"/set takes: {', '.join([*chat_settings.NAMES, *chat_settings.SWITCHES])}.")

    def _settings_in_words(self) -> str:
        settings = self._chat.settings.items()
        pairs = (f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in settings)
        return ", ".join(pairs) or "the model's defaults"

    def _show(self, _: str) -> None:
        say(f"Model: {self._served_name()}")
        say(f"System message: {self._chat.system or 'none of your own'}")
        say(f"Settings: {self._settings_in_words()}")
        say(f"Messages: {len(self._chat.messages)}")

    def _save(self, argument: str) -> None:
        chat = self._chat
        name = argument.removesuffix("--overwrite").strip(" '\"")
        if not name:
            raise RequestError("Give the conversation a name, as in /save plans.")
        path = path_of(name)
        may_replace = argument.endswith("--overwrite")
        if os.path.lexists(path) and path != self._own_file and not may_replace:
            raise RequestError(f"{path} exists. Choose another name, or add --overwrite.")
        model = chat.model or self._served_name()
        model = os.path.abspath(model) if os.path.exists(model) else model
        saved = SavedChat(
            model=model, system=chat.system, settings=chat.settings, messages=chat.messages
        )
        write_chat(path, saved)
        self._own_file = path
        say(f"Saved {len(chat.messages)} messages to {path}.")

    def _load(self, argument: str) -> None:
        chat = self._chat
        name = argument.strip("'\"")
        if not name:
            say("\n".join(saved_names()) or "No conversation is saved yet.")
            return
        path = path_of(name)
        if not os.path.exists(path) and is_model_here(name, chat.server):
            self._model(name)  # Ollama's /load takes a model too.
            return
        saved = read_chat(path)
        chat.system, chat.settings, chat.messages = saved.system, saved.settings, saved.messages
        chat.images, self._own_file = [], path
        say(f"Loaded {len(chat.messages)} messages.")
        if saved.model and is_model_here(saved.model, chat.server):
            self._model(saved.model)
        elif saved.model:
            say(f"Their model, {saved.model}, isn't here, so {self._served_name()} goes on.")

    def _image(self, argument: str) -> None:
        if not argument:
            raise RequestError("Name the image's file, as in /image cat.png.")
        self._chat.attach([Path(argument.strip("'\"")).expanduser()])

    def _clear(self, _: str) -> None:
        self._chat.messages, self._chat.images, self._own_file = [], [], None
        say("The conversation is cleared.")

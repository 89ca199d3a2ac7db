"""Read the messages of `makeway chat`, from a terminal with editing or from a pipe."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import Completer
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output

from makeway.cli.output import say
from makeway.home import home

QUOTES = '"""'


def entries(completer: Completer) -> Iterator[str]:
    """Yield each message or command that the user enters, until the input ends."""
    return _from_terminal(completer) if sys.stdin.isatty() else _from_pipe()


def unquoted(text: str) -> str:
    is_quoted = text.startswith(QUOTES) and text.removeprefix(QUOTES).endswith(QUOTES)
    return text[len(QUOTES) : -len(QUOTES)].strip("\n") if is_quoted else text


def _is_unfinished(text: str) -> bool:
    """Return whether a message, or a command's argument, has triple quotes that are still open."""
    command, _, rest = text.strip().partition(QUOTES)
    opens = QUOTES in text and (not command or command.startswith("/")) and "\n" not in command
    return opens and not rest.endswith(QUOTES)


def _from_pipe() -> Iterator[str]:
    lines: list[str] = []
    for line in sys.stdin:
        lines.append(line)
        # Only the first line can open the quotes, and only the latest can close them.
        first_and_latest = lines[0] + line if len(lines) > 1 else line
        if not _is_unfinished(first_and_latest):
            yield "".join(lines)
            lines = []
    if lines:
        yield "".join(lines)


def _from_terminal(completer: Completer) -> Iterator[str]:
    session: PromptSession[str] = PromptSession(
        "> ",
        multiline=True,
        prompt_continuation=". ",
        key_bindings=_keys(),
        history=_history(),
        completer=completer,
        complete_while_typing=False,
        reserve_space_for_menu=0,
        output=create_output(sys.stderr),
    )
    with suppress(EOFError):
        while True:
            try:
                text = session.prompt()
            except KeyboardInterrupt:
                say("The line is dropped, and the conversation goes on. Ctrl-D leaves.")
            else:
                yield text


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send_or_go_on(event: KeyPressEvent) -> None:
        # Some terminals don't mark pasted text. There, more keys are queued after a pasted Enter.
        is_pasted = any(each.key != Keys.CPRResponse for each in event.key_processor.input_queue)
        if is_pasted or _is_unfinished(event.current_buffer.text):
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def start_a_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


def _history() -> History:
    path = home() / "chat-history"
    try:
        os.close(os.open(path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600))
        path.chmod(0o600)
    except OSError as error:
        say(f"Can't keep the history in {path}: {error.strerror}.")
        return InMemoryHistory()
    return FileHistory(path)

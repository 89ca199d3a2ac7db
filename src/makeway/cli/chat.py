"""The `run` and `chat` commands: stream answers from the shared server to the terminal."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.model_argument import model_and_prompt
from makeway.errors import RequestError

if TYPE_CHECKING:
    from makeway.cli.conversation import Conversation

Images = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Show the model this image. Repeat it.")
]


def run(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL] PROMPT",
            help="MODEL is a model on this machine. Piped input is appended to the prompt.",
        ),
    ] = None,
    model: options.Model = None,
    server: options.Server = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    schema: options.Schema = None,
    choice: options.Choice = None,
    reasoning_effort: options.Effort = None,
    image: Images = None,
) -> None:
    """Stream one answer. With a MODEL and no prompt, begin a chat."""
    given = dict(locals())
    named, prompt = model_and_prompt(words or [], model, server)
    conversation = _conversation(given, named or model)
    text = "\n\n".join(part for part in (prompt, _piped_text()) if part.strip())
    if text or image:
        conversation.ask(text)
    elif named and sys.stdin and sys.stdin.isatty():
        _talk(conversation)
    else:
        raise RequestError("The prompt is empty. Give it as an argument, or pipe it in.")


def chat(
    name: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="The model, as with -m.")
    ] = None,
    model: options.Model = None,
    server: options.Server = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    schema: options.Schema = None,
    choice: options.Choice = None,
    reasoning_effort: options.Effort = None,
    image: Images = None,
) -> None:
    """Have a conversation in the terminal."""
    if name and model:
        raise RequestError(f"Both {name} and -m name a model. Leave one out.")
    _talk(_conversation(dict(locals()), name or model))


def _conversation(given: dict[str, Any], model: str | None) -> "Conversation":
    """Start a conversation. `given` holds the command's arguments by name."""
    from makeway.cli.conversation import Conversation  # The HTTP client is slow to import.

    settings = options.request_fields(given)
    conversation = Conversation(given["server"], model, given["system"], settings)
    conversation.attach(given["image"] or [])
    return conversation


def _talk(conversation: "Conversation") -> None:
    from makeway.cli.chat_commands import talk  # prompt_toolkit is slow to import.

    talk(conversation)


def _piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data = sys.stdin.buffer.read()
    try:
        return data.decode(json.detect_encoding(data))  # This recognizes byte order marks.
    except UnicodeDecodeError as error:
        raise RequestError(f"The piped input is not UTF-8 text: see byte {error.start}.") from None

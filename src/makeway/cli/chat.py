"""The `run` and `chat` commands: stream answers from the shared server to the terminal.

Only the answer goes to stdout.
"""

import json
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from makeway.cli import options
from makeway.cli.output import printable, say
from makeway.errors import MakewayError, RequestError
from makeway.machine import readable_size

if TYPE_CHECKING:
    from makeway.client.http import Client

_HELP = """/clear   start a new conversation
/help    show this
/exit    leave, as with /quit, /bye or Ctrl-D
/image   show FILE with the next message
Ctrl-C   stop an answer"""

Images = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Show the model this image. Repeat it.")
]


def run(
    prompt: Annotated[str, typer.Argument(help="Piped input is appended.")] = "",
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
    """Stream one answer."""
    settings = options.request_fields(locals())
    from makeway.client.shared_server import connect

    text = "\n\n".join(part for part in (prompt, _piped_text()) if part.strip())
    if not (text or image):
        raise RequestError("The prompt is empty. Give it as an argument, or pipe it in.")
    messages = [*_opening(system), _question(text, _read(image or []))]
    _answer(connect(server, model, say), {"messages": messages, **settings}, [])


def chat(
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
    settings = options.request_fields(locals())
    from makeway.client.shared_server import connect

    images = _read(image or [])
    # Kept, so that a server that ended during a long silence comes back with the same model.
    earlier = connect(server, model, say).first_model
    say("/help lists the commands. Ctrl-C stops an answer, and /exit or Ctrl-D leaves.")
    messages = _opening(system)
    while (line := _read_line()) not in (None, "/exit", "/quit", "/bye"):
        if line == "/clear":
            messages = _opening(system)
        elif line.startswith("/image "):
            try:
                images += _read([Path(line.removeprefix("/image ").strip(" '\"")).expanduser()])
            except RequestError as error:
                say(f"makeway: {error}")
        elif re.fullmatch(r"/[a-z?]+", line):  # A misspelt command is no question for the model.
            say(
                _HELP
                if line in ("/help", "/?", "/image")
                else f"There is no command {line}. See /help."
            )
        elif line:
            asked, images = [*messages, _question(line, images)], []
            pieces: list[str] = []
            try:
                _answer(
                    connect(server, model, say, earlier), {"messages": asked, **settings}, pieces
                )
            except KeyboardInterrupt:
                say("Stopped.")
            except MakewayError as error:
                say(f"makeway: {error}")
            if pieces:
                messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]


def _read(paths: list[Path]) -> list[dict[str, Any]]:
    if not paths:
        return []
    from makeway.prompt.image_files import read_image  # Pillow is slow to import.

    return [read_image(path).as_part() for path in paths]


def _question(text: str, images: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "role": "user",
        "content": [*images, {"type": "text", "text": text}] if images else text,
    }


def _opening(system: str | None) -> list[dict[str, Any]]:
    return [] if system is None else [{"role": "system", "content": system}]


def _piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data = sys.stdin.buffer.read()
    try:
        return data.decode(json.detect_encoding(data))  # It knows the byte order marks.
    except UnicodeDecodeError as error:
        raise RequestError(f"The piped input is not UTF-8 text: see byte {error.start}.") from None


def _read_line() -> str | None:
    interactive = sys.stdin.isatty()
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401  Gives `input` editing and history.
    try:
        return input("> " if interactive else "").strip()
    except EOFError:
        return None


def _show(text: str, file: TextIO) -> None:
    print(printable(text) if file.isatty() else text, end="", file=file, flush=True)


def _answer(client: "Client", body: dict[str, Any], pieces: list[str]) -> None:
    """Print an answer as it comes. `pieces` keeps what came, even if it is interrupted."""
    started, ending, metrics, thinking = time.perf_counter(), "", None, False
    try:
        for chunk in client.chat(body):
            metrics = chunk.get("metrics")
            for choice in chunk["choices"]:
                if choice["finish_reason"] == "length":
                    ending = f" (cut off: {choice.get('stop_reason') or 'token limit'})"
                if thought := choice["delta"].get("reasoning_content"):
                    _show(thought, sys.stderr)
                    thinking = True
                if text := choice["delta"].get("content"):
                    if thinking and not pieces:
                        say("\n")
                    pieces.append(text)
                    _show(text, sys.stdout)
    finally:
        if pieces and not pieces[-1].endswith("\n"):
            print(flush=True)
    if metrics:
        say(
            f"{metrics['tokens']} tokens, {metrics['tps']:.1f} tokens/s, "
            f"{time.perf_counter() - started:.2f} s elapsed, "
            f"peak memory {readable_size(metrics['peak_rss_bytes'])}" + ending
        )

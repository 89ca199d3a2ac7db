"""The child process that reads documents: `python -m makeway.documents.child PARENT_ID`.

The child first writes its own process id. Then each line on stdin is a request in JSON, with a
`task`, a `path` and the task's options. The child answers with a line `{"page": ...}` for each page
that it draws, and ends the answer with `{"result": ...}` or `{"error": ...}`.
"""

import base64
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from makeway.errors import RequestError

_NICENESS = 10
_PARENT_CHECK_SECONDS = 0.25

Send = Callable[[Any], None]


def _texts(path: Path) -> Iterator[str]:
    """Return the document's text in pieces.

    Only its own library is imported, since each is slow.
    """
    match path.suffix.lower():
        case ".pdf":
            from makeway.documents.pdf import texts
        case ".docx":
            from makeway.documents.word import texts
        case ".eml":
            from makeway.documents import mail

            return mail.texts(path, _texts)
        case _:
            from makeway.documents.html_text import texts
    return texts(path)


def _text(path: Path, most_characters: int) -> str:
    parts, size = [], 0
    for part in _texts(path):
        size += len(part)
        if size > most_characters:
            raise RequestError(f"{path.name} has over {most_characters:,} characters.")
        parts.append(part)
    return "".join(parts)


def _draw(path: Path, send: Send, only_scans: bool, most_pages: int, most_bytes: int) -> bool:
    """Send the pages, and return whether any page was left out because it has text."""
    from makeway.documents.pdf import drawings

    has_text, count, size = False, 0, 0
    for file in drawings(path, only_scans=only_scans):
        if file is None:
            has_text = True
            continue
        count += 1
        size += len(file)
        if count > most_pages:
            raise RequestError(f"{path.name} has over {most_pages} pages to show.")
        if size > most_bytes:
            raise RequestError(f"A row's images may have {most_bytes // 10**6} MB: {path.name}.")
        send({"page": base64.b64encode(file).decode()})
    return has_text


def _answer(send: Send, task: str, path: str, **options: Any) -> None:
    file = Path(path)
    try:
        result = _text(file, **options) if task == "text" else _draw(file, send, **options)
    except RequestError as error:
        send({"error": str(error)})
    except Exception as error:  # Each library has its own errors for a damaged file.
        cause = str(error).rstrip(".") or type(error).__name__
        send({"error": f"Can't read {file.name}: {cause}."})
    else:
        send({"result": result})


def _end_with(parent_id: int) -> None:
    """Exit when the parent ends.

    Waiting for stdin to close is not enough: a busy child doesn't read stdin, and a fork of the
    parent may hold that pipe open.
    """
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)


def _lower_priority() -> None:
    if sys.platform == "win32":
        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(_NICENESS)


def main(parent_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.
    with suppress(OSError, psutil.AccessDenied):
        _lower_priority()
    threading.Thread(target=_end_with, args=[parent_id], daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # What a library prints must not get among the replies.

        def send(message: Any) -> None:
            replies.write(json.dumps(message).encode() + b"\n")
            replies.flush()

        send(os.getpid())
        for line in sys.stdin.buffer:
            _answer(send, **json.loads(line))


if __name__ == "__main__":
    main(int(sys.argv[1]))

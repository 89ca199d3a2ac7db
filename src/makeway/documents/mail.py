"""Extract a mail's headers, body and attachments. Only the child process may import this module."""

import codecs
import email
import email.policy
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.message import EmailMessage
from pathlib import Path
from typing import Any

from makeway.documents import NOT_READ
from makeway.documents.html_text import decoded, text_of_markup

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_DOCUMENTS = (".pdf", ".docx")

Read = Callable[[Path], Iterator[str]]


def texts(path: Path, read_document: Read) -> Iterator[str]:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    return _message(email.message_from_bytes(content, policy=email.policy.default), read_document)


def _message(message: EmailMessage, read_document: Read) -> Iterator[str]:
    for name in (each for each in _HEADERS if each in message):
        try:
            yield f"{name}: {message[name]}\n"
        except (IndexError, AttributeError, ValueError):  # Python fails on some faulty addresses.
            yield from (
                f"{name}: {raw}\n" for key, raw in message.raw_items() if key.title() == name
            )
    yield from _part(message, read_document)


def _part(part: Any, read_document: Read) -> Iterator[str]:
    """Yield the text of a MIME part. An attachment that can't be read is at least named."""
    kind, name = part.get_content_type(), part.get_filename()
    if kind == "multipart/alternative":
        # The last version is the fullest. An invitation only repeats the body for calendars.
        parts = (each for each in part.iter_parts() if each.get_content_type() != "text/calendar")
        versions = ("".join(_part(each, read_document)) for each in reversed(list(parts)))
        yield next(filter(str.strip, versions), "")
    elif kind == "message/rfc822":
        yield "\n"
        yield from _message(part.get_content(), read_document)
    elif part.is_multipart():
        for each in part.iter_parts():
            yield from _part(each, read_document)
    elif part.get_content_maintype() == "text":
        text = decoded(part.get_payload(decode=True), part.get_content_charset())
        yield f"\nAttachment: {name}\n" if name else "\n"
        yield (text_of_markup(text) if kind == "text/html" else text).replace("\r\n", "\n") + "\n"
    elif name:
        text = _attached_text(part, Path(name).suffix.lower(), read_document)
        yield f"\nAttachment: {name}\n{text}\n" if text.strip() else f"\n{NOT_READ}{name}\n"


def _attached_text(part: Any, suffix: str, read_document: Read) -> str:
    if suffix in _DOCUMENTS:
        # A damaged or locked attachment must not hide the mail.
        with tempfile.TemporaryDirectory() as folder, suppress(Exception):
            file = Path(folder, f"attached{suffix}")
            file.write_bytes(part.get_payload(decode=True))
            return "".join(read_document(file)).replace("\f", "\n")
    return ""

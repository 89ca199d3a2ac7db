"""Put the text around an editor's cursor between the model's own fill-in-the-middle tokens."""

from makeway.errors import RequestError
from makeway.prompt.tokenizer import Vocabulary
from makeway.protocol.request import Infill


def infill_tokens(vocabulary: Vocabulary, infill: Infill) -> list[int]:
    """Return the prompt's tokens. Other files come first, so they stay cached as the user types."""
    marks = vocabulary.infill
    if not {"prefix", "suffix", "middle"} <= marks.keys():
        raise RequestError(
            "This model has no tokens for filling in the middle, so it takes no suffix.", "suffix"
        )

    def plain(text: str) -> list[int]:
        return vocabulary.encode(text, at_start=False)

    tokens = [vocabulary.bos] if vocabulary.adds_bos else []
    if infill.files and "repo" in marks:
        tokens += [marks["repo"], *plain("project\n")]
    for name, text in infill.files:
        if "file" in marks:
            tokens += [marks["file"], *plain(f"{name}\n{text}")]
        else:
            tokens += plain(f"{name}\n{text}\n\n")
    if infill.files and "file" in marks:
        tokens += [marks["file"], *plain("current\n")]
    tokens += [marks["prefix"], *plain(infill.prefix), marks["suffix"], *plain(infill.suffix)]
    return [*tokens, marks["middle"], *plain(infill.typed)]

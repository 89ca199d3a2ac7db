"""Make users' text encodable. JSON allows half of a surrogate pair, as where an emoji was cut."""


def well_formed(text: str) -> str:
    """Return the text with each unpaired surrogate replaced by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

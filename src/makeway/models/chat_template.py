"""Find a Hugging Face model's chat template, in any of the three files that may hold it."""

from typing import Any

JINJA_FILE, JSON_FILE, CONFIG_FILE = (
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer_config.json",
)


def chat_template(jinja: str | None, own: dict[str, Any], config: dict[str, Any]) -> str | None:
    """From the contents of those three files, of which the first wins."""
    template = jinja or own.get("chat_template") or config.get("chat_template")
    if isinstance(template, list):
        return next((t["template"] for t in template if t["name"] == "default"), None)
    return template

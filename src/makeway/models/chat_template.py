"""Find a Hugging Face model's chat template, in any of the three files that may hold it."""

from typing import Any

JINJA_FILE = "chat_template.jinja"
JSON_FILE = "chat_template.json"
CONFIG_FILE = "tokenizer_config.json"


def chat_template(
    jinja: str | None, template_json: dict[str, Any], config: dict[str, Any]
) -> str | None:
    """Return the template from the first of the three files that has one, given their contents."""
    template = jinja or template_json.get("chat_template") or config.get("chat_template")
    if isinstance(template, list):
        return next((t["template"] for t in template if t["name"] == "default"), None)
    return template

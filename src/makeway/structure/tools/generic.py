"""For models with no format that makeway knows: Hermes' format, explained in plain messages."""

import json
from functools import partial
from itertools import groupby
from typing import Any

from makeway.structure.instruction import with_system_text
from makeway.structure.tools.base import Messages, Shown
from makeway.structure.tools.hermes import Hermes

_EXPLANATION = """You can use these tools:
{tools}

To use one, write this, and you will get its result:
<tool_call>
{{"name": "the tool's name", "arguments": {{"an argument": "its value"}}}}
</tool_call>
If no tool is needed, or you have its result, answer in plain words."""

_to_json = partial(json.dumps, ensure_ascii=False)


class Generic(Hermes):
    def prepare(self, messages: Messages, tools: Shown) -> tuple[Messages, Shown]:
        plain: Messages = []
        for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
            if are_results:
                results = (f"<tool_response>\n{m['content']}\n</tool_response>" for m in group)
                plain.append({"role": "user", "content": "\n".join(results)})
            else:
                plain += map(_with_calls_as_text, group)
        if tools:
            listing = "\n".join(_to_json(tool["function"]) for tool in tools)
            plain = with_system_text(plain, _EXPLANATION.format(tools=listing))
        return plain, None


def _with_calls_as_text(message: dict[str, Any]) -> dict[str, Any]:
    if "tool_calls" not in message:
        return message
    calls = [f"<tool_call>\n{_to_json(c['function'])}\n</tool_call>" for c in message["tool_calls"]]
    return {"role": "assistant", "content": "\n".join(filter(None, [message["content"], *calls]))}

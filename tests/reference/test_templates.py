"""Real chat templates render the same in makeway as in transformers."""

import pytest

from makeway.prompt.template import ChatTemplate
from tests.support import sdists

pytestmark = pytest.mark.reference

SYSTEM = {"role": "system", "content": "Be <brief> & kind. "}
USER = {"role": "user", "content": ' Qué "tal"?\n'}
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nFine."}
CALL = {"name": "weather", "arguments": {"city": "Zürich", "days": 2}}
CALLED = [
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "abcdefghi", "type": "function", "function": CALL}],
    },
    {"role": "tool", "tool_call_id": "abcdefghi", "name": "weather", "content": "Snow"},
]
FIELDS = {"city": {"type": "string", "description": "A <city>"}, "days": {"type": "integer"}}
PARAMETERS = {"type": "object", "properties": FIELDS, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Look", "parameters": PARAMETERS},
    }
]
CASES = [
    ([USER], {}),
    ([SYSTEM, USER], {}),
    ([USER, USER], {}),
    ([USER, ANSWER], {"add_generation_prompt": False}),
    ([SYSTEM, USER, ANSWER, USER], {"enable_thinking": False}),
    ([USER, ANSWER, USER], {"enable_thinking": True, "reasoning_effort": "high"}),
    ([SYSTEM, USER], {"tools": TOOLS}),
    ([USER, *CALLED], {"tools": TOOLS}),
]


def test_every_template_renders_as_in_transformers():
    from jinja2 import TemplateError
    from transformers import LlamaTokenizer

    reference, compared = LlamaTokenizer(), 0
    paths = sorted(sdists.templates().glob("*.jinja"))
    for path in paths:
        ours = ChatTemplate(path.read_text(), bos_token="<s>", eos_token="</s>")
        for messages, variables in CASES:
            options = {"chat_template": ours.source, "add_generation_prompt": True, **variables}
            try:
                expected = reference.apply_chat_template(messages, tokenize=False, **options)
            except (TemplateError, TypeError):
                continue
            assert ours.render(messages, variables) == expected, path.name
            compared += 1
    print(f"\n{compared} renderings of {len(paths)} templates are equal")
    assert compared >= 6 * len(paths) > 0

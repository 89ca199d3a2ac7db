"""List the known formats of tool calls.

A template gets the first format whose parser reads back a probe call that the template rendered.
"""

import hashlib
import re
from dataclasses import replace

from makeway.structure.markup import NAME, SPACE, WORD, either, optional
from makeway.structure.syntax import FREE_JSON, PYTHON, Syntax
from makeway.structure.tools.format import Tags, ToolFormat

_NAMED = f'{{"name": "{NAME}", "arguments": '
_ID = optional(f', "id": "{WORD}"')
_COMMA = f",{SPACE}"


def _nine_characters(call_id: str, _name: str, _number: int) -> str:
    fits = re.fullmatch("[A-Za-z0-9]{9}", call_id)
    return call_id if fits else hashlib.sha256(ascii(call_id).encode()).hexdigest()[:9]


def _json_list(name: str, opening: str, closing: str = "") -> ToolFormat:
    start, end = f"{opening}{SPACE}[{SPACE}", f"{SPACE}]{closing}"
    return ToolFormat(name, _NAMED, f"{_ID}}}", start=start, between=_COMMA, end=end)


def _argument_keys(name: str, prefix: str = "", suffix: str = "") -> ToolFormat:
    call, key, value = (f"{prefix}{tag}{suffix}" for tag in ("tool_call", "arg_key", "arg_value"))
    tags = Tags(f"<{key}>{NAME}</{key}>{SPACE}<{value}>", f"</{value}>")
    return ToolFormat(name, f"<{call}>{NAME}{SPACE}", f"</{call}>", tags)


def _invocations(name: str, block: str, prefix: str = "", attribute: str = "") -> ToolFormat:
    return ToolFormat(
        name,
        f'<{prefix}invoke name="{NAME}">{SPACE}',
        f"</{prefix}invoke>",
        Tags(f'<{prefix}parameter name="{NAME}"{attribute}>', f"</{prefix}parameter>"),
        start=f"<{block}>{SPACE}",
        end=f"{SPACE}</{block}>",
    )


def _deepseek(name: str, head: str, tail: str, vllm_parser: str) -> ToolFormat:
    return ToolFormat(
        name,
        f"<｜tool▁call▁begin｜>{head}",
        f"{tail}<｜tool▁call▁end｜>",
        FREE_JSON,
        start=f"<｜tool▁calls▁begin｜>{SPACE}",
        end=f"{SPACE}<｜tool▁calls▁end｜>",
        vllm_parser=vllm_parser,
    )


_DSML = "｜DSML｜", f' string="{either("true", "false")}"'
_CHANNEL = f"<|channel|>{either('commentary', 'analysis')}"
_CONTENT_TYPE = optional(f"{SPACE}{optional('<|constrain|>')}{SPACE}json")

HERMES = ToolFormat(
    "Hermes", f"<tool_call>\n{_NAMED}", "}\n</tool_call>", sign="<tool_call>", vllm_parser="hermes"
)
GENERIC = replace(HERMES, name="generic")
"""A model with no known format gets this format, which the system message explains."""

FORMATS = (
    HERMES,
    ToolFormat(
        "Qwen XML",
        f"<tool_call>\n<function={NAME}>\n",
        "</function>\n</tool_call>",
        Tags(f"<parameter={NAME}>\n", "\n</parameter>", "\n"),
        lax_head=f"<function={NAME}>\n",
        ends_thought=True,
        vllm_parser="qwen3_xml",
    ),
    ToolFormat(
        "Gemma 4",
        f"<|tool_call>{SPACE}call:{NAME}",
        "<tool_call|>",
        Syntax(free_spacing=True, quote='<|"|>'),
        vllm_parser="gemma4",
    ),
    ToolFormat(
        "Harmony",
        either(f" to=functions.{NAME}{_CHANNEL}", f"{_CHANNEL} to=functions.{NAME}")
        + f"{_CONTENT_TYPE}<|message|>",
        arguments=FREE_JSON,
        between="<|end|><|start|>assistant",
        after_text=False,
        vllm_parser="openai",
    ),
    replace(_argument_keys("GLM"), vllm_parser="glm47"),
    _deepseek("DeepSeek R1", f"function<｜tool▁sep｜>{NAME}\n```json\n", "\n```", "deepseek_v3"),
    _deepseek("DeepSeek V3.1", f"{NAME}<｜tool▁sep｜>", "", "deepseek_v31"),
    replace(
        _invocations("DeepSeek V3.2", "｜DSML｜function_calls", *_DSML), vllm_parser="deepseek_v32"
    ),
    replace(_invocations("DeepSeek V4", "｜DSML｜tool_calls", *_DSML), vllm_parser="deepseek_v4"),
    ToolFormat(
        "Kimi K2",
        f"<|tool_call_begin|>functions.{NAME}:{WORD}<|tool_call_argument_begin|>",
        "<|tool_call_end|>",
        FREE_JSON,
        start=f"<|tool_calls_section_begin|>{SPACE}",
        end=f"{SPACE}<|tool_calls_section_end|>",
        ends_thought=True,
        past_id=lambda _, name, number: f"functions.{name}:{number}",
        vllm_parser="kimi_k2",
    ),
    ToolFormat(
        "Kimi K3",
        f'<|open|>call tool="{NAME}" index="{WORD}"<|sep|>',
        "<|close|>call<|sep|>",
        Tags(f'<|open|>argument key="{NAME}" type="{WORD}"<|sep|>', "<|close|>argument<|sep|>", ""),
        start="<|open|>tools<|sep|>",
        end="<|close|>tools<|sep|>",
        after_text=False,
        vllm_parser="kimi_k3",
    ),
    ToolFormat(
        "MiniMax M1",
        _NAMED,
        "}",
        start="<tool_calls>\n",
        end=f"{SPACE}</tool_calls>",
    ),
    replace(_invocations("MiniMax M2", "minimax:tool_call"), vllm_parser="minimax_m2"),
    replace(
        _json_list("Granite 3", "<|tool_call|>"),
        lax_start=f"<tool_call>{SPACE}[{SPACE}",
        sign="<|tool_call|>",
        vllm_parser="granite",
    ),
    ToolFormat(
        "LFM2",
        NAME,
        arguments=replace(PYTHON, keywords=True),
        start=f"<|tool_call_start|>{SPACE}[",
        between=_COMMA,
        end="]<|tool_call_end|>",
        sign="List of tools: ",
        vllm_parser="lfm2",
    ),
    replace(
        _json_list("Mistral list", "[TOOL_CALLS]"), past_id=_nine_characters, vllm_parser="mistral"
    ),
    ToolFormat(
        "Mistral",
        f"[TOOL_CALLS]{NAME}{optional(f'[CALL_ID]{WORD}')}[ARGS]",
        past_id=_nine_characters,
        vllm_parser="mistral",
    ),
    ToolFormat(
        "Apertus",
        f'{{"{NAME}": ',
        "}",
        start=f"<|tools_prefix|>{SPACE}[",
        between=_COMMA,
        end="]<|tools_suffix|>",
        vllm_parser="apertus",
    ),
    _json_list("Apriel", "<tool_calls>", "</tool_calls>"),
    _json_list("Nemotron", "<TOOLCALL>", "</TOOLCALL>"),
    replace(_json_list("FireFunction", "functools"), start=f"functools[{SPACE}"),
    ToolFormat(
        "Seed",
        f"<seed:tool_call>\n<function={NAME}>{SPACE}",
        f"</function>{SPACE}</seed:tool_call>",
        Tags(f"<parameter={NAME}>", "</parameter>"),
        vllm_parser="seed_oss",
    ),
    ToolFormat(
        "Command",
        f'{{"tool_call_id": "{WORD}", "tool_name": "{NAME}", "parameters": ',
        "}",
        start=f"<|START_ACTION|>{SPACE}[{SPACE}",
        between=_COMMA,
        end=f"{SPACE}]<|END_ACTION|>",
        vllm_parser="cohere_command3",
    ),
    ToolFormat(
        "Command R+",
        f'{{{SPACE}"tool_name": "{NAME}",{SPACE}"parameters": ',
        f"{SPACE}}}",
        FREE_JSON,
        start=f"Action:{SPACE}```json{SPACE}[{SPACE}",
        between=_COMMA,
        end=f"{SPACE}]{SPACE}```",
    ),
    ToolFormat("GigaChat", f"<|function_call|>{SPACE}{_NAMED}", "}", vllm_parser="gigachat3"),
    replace(
        _argument_keys("K2 Horizon", prefix="ifm|"),
        start=f"<ifm|tool_calls>{SPACE}",
        end=f"{SPACE}</ifm|tool_calls>",
        vllm_parser="k2_horizon",
    ),
    replace(
        _argument_keys("Hy3", suffix=":opensource"),
        head=f"<tool_call:opensource>{NAME}<tool_sep:opensource>{SPACE}",
        start=f"<tool_calls:opensource>{SPACE}",
        end=f"{SPACE}</tool_calls:opensource>",
        vllm_parser="hy_v3",
    ),
    replace(
        _invocations("Muse", "", "atem:"),
        head=f' to={NAME}<|message|><atem:function_calls>\n<atem:invoke name="{NAME}">{SPACE}',
        tail=f"</atem:invoke>{SPACE}</atem:function_calls>",
        start="",
        between="<|eom|><|start|>assistant",
        end="",
        after_text=False,
        vllm_parser="muse_glimmer",
    ),
    ToolFormat(
        "MiniCPM",
        f'<function name="{NAME}">{SPACE}',
        "</function>",
        Tags(f'<param name="{NAME}">', "</param>", cdata=True),
        vllm_parser="minicpm5",
    ),
    ToolFormat(
        "Inkling",
        f'{NAME}<|content_invoke_tool_json|>{{"name":"{NAME}","args":',
        "}<|end_message|>",
        FREE_JSON,
        between="<|message_model|>",
        after_text=False,
        vllm_parser="inkling",
    ),
    ToolFormat(
        "Solar",
        f"<|tool_call:begin|>{WORD}<|tool_call:name|>{NAME}<|tool_call:args|>",
        "<|tool_call:end|>",
        FREE_JSON,
        start="<|tool_calls|>",
        after_text=False,
    ),
    ToolFormat("Functionary 3.1", f"<function={NAME}>", "</function>"),
    # These formats come last, since they have so little markup that they would match others.
    ToolFormat(
        "Llama 3",
        optional("<|python_tag|>") + f'{{"name": "{NAME}", "parameters": ',
        "}",
        after_text=False,
        vllm_parser="llama3_json",
    ),
    ToolFormat("Functionary 3.2", f"{NAME}\n", between=">>>", after_text=False),
)

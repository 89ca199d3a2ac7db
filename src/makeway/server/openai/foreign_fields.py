"""Refuse the fields of other servers and other routes that would change an answer.

If a route doesn't implement such a field, the request is refused with the field's name, unless the
field has a value that makes no difference.
"""

from collections.abc import Mapping
from typing import Any

_OFF_WHEN_EMPTY = (
    # What is asked, and how it is put to the model.
    *("system", "instructions", "documents", "images", "image_data", "audio", "suffix", "tools"),
    *("functions", "web_search_options", "input_prefix", "input_suffix", "input_extra", "echo"),
    *("chat_template", "template", "raw", "continue_final_message", "truncate_prompt_tokens"),
    *("lora", "lora_path", "options", "reasoning", "thinking", "thinking_budget"),
    # The answer's form.
    *("format", "schema", "json_schema", "response_schema", "structured_outputs", "guided_json"),
    *("guided_regex", "guided_choice", "guided_grammar", "grammar_string", "ebnf", "text"),
    *("output_format", "output_config", "grammar_lazy"),
    # Where the answer ends.
    *("min_tokens", "max_new_tokens", "max_output_tokens", "max_completion_tokens", "num_predict"),
    *("stop_token_ids", "stop_sequences", "include_stop_str_in_output", "n_indent"),
    # Sampling.
    *("bad_words", "allowed_token_ids", "use_beam_search", "mirostat", "mirostat_mode", "top_a"),
    *("dry_multiplier", "xtc_probability", "dynatemp_range", "no_repeat_ngram_size", "samplers"),
    "n_probs",
)
_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_OFF_WHEN_EMPTY, (False, "", [], {})),
    **dict.fromkeys(["typical_p", "typical", "typ_p", "tfs_z", "tfs", "length_penalty"], (1,)),
    **dict.fromkeys(["add_generation_prompt", "skip_special_tokens", "do_sample"], (True,)),
    "top_n_sigma": (-1, 0),
    "repeat_last_n": (-1,),
}
_INSTEAD = {
    **dict.fromkeys(["format", "schema", "json_schema", "guided_json"], "response_format"),
    **dict.fromkeys(["max_new_tokens", "max_output_tokens", "num_predict"], "max_tokens"),
    **dict.fromkeys(["reasoning", "thinking"], "reasoning_effort"),
    **dict.fromkeys(["system", "instructions"], "a system message"),
    "stop_sequences": "stop",
    "options": "fields of the body itself, such as temperature",
}


def check_foreign_fields(unknown: Mapping[str, Any]) -> None:
    for name, value in unknown.items():
        if value is not None and value not in _NEUTRAL_VALUES.get(name, (value,)):
            advice = f". Use {_INSTEAD[name]}" if name in _INSTEAD else ""
            raise ValueError(
                f"{name} is not supported here, and ignoring it would change the answer{advice}"
            )

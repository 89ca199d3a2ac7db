import pytest

from makeway.protocol.constraint import Constraint
from makeway.protocol.request import Sampling
from makeway.structure.markup import as_text
from tests.support import sdists

THINK = ["<think>", "</think>"]
HARMONY = ["<|channel|>", "<|message|>", "<|start|>", "<|end|>"]
MODELS = {
    # Each template has the markup around a thought, the control tokens, and the added tokens.
    "Qwen-Qwen3-0.6B": ("<think>\n{}\n</think>\n\n", [], THINK),
    "Qwen3.5-4B": ("{}\n</think>\n\n", [], THINK),
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": ("{}\n</think>\n\n", [], []),
    "google-gemma-4-31B-it": (
        "<|channel>thought\n{}\n<channel|>",
        ["<|channel>", "<channel|>"],
        [],
    ),
    "openai-gpt-oss-120b": (
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
        ["<|return|>", "<|call|>"],
        HARMONY,
    ),
}
THOUGHT = "Free {text}, not JSON.\nSTOP"
NUMBER = Constraint("json", {"type": "integer"})


@pytest.fixture(params=MODELS)
def model(request, puppet):
    frame, controls, added = MODELS[request.param]
    model = puppet((sdists.templates() / f"{request.param}.jinja").read_text(), controls, added)
    model.thought = frame.format(THOUGHT)
    return model


def test_thinking_is_told_from_the_answer(model):
    answer = model.say(
        f"{model.thought}Four", sampling=Sampling(stop="STOP"), reasoning_effort="low"
    )
    assert (answer.reasoning, answer.text) == (THOUGHT, "Four")
    assert len(THOUGHT) <= answer.output.reasoning_count < answer.output.count - 4


def test_a_constraint_starts_after_the_thinking(model):
    answer = model.say(f"{model.thought}4 or so", NUMBER, reasoning_effort="high")
    assert (answer.reasoning, answer.data(NUMBER)) == (THOUGHT, 4)


def test_effort_none_switches_thinking_off(model):
    answer = model.say("4", NUMBER, reasoning_effort="none")
    assert (answer.reasoning, answer.text) == ("", "4")
    style = model.builder.chat.traits.styles[0]
    ending = as_text(style.answer_start) or style.closing + style.gap
    assert model.prompt(reasoning_effort="none").endswith(ending)


def test_thinking_that_is_cut_off_is_no_answer(model):
    answer = model.say(model.thought, NUMBER, Sampling(max_tokens=25), reasoning_effort="low")
    assert (answer.text, answer.done.finish_reason) == ("", "length")
    assert answer.reasoning
    assert THOUGHT.startswith(answer.reasoning)


def test_the_effort_and_other_variables_reach_the_template(puppet):
    model = puppet("{{ reasoning_effort }} {{ enable_thinking }} {{ mood }}")
    assert (
        model.prompt(reasoning_effort="high", template_variables={"mood": "calm"})
        == "high True calm"
    )


def test_thinking_in_square_brackets(puppet):
    model = puppet("{{ messages[0].content }}{# [/THINK] #}", [], ["[THINK]", "[/THINK]"])
    answer = model.say("[THINK]Two and two.[/THINK]4 or so", NUMBER, reasoning_effort="low")
    assert (answer.reasoning, answer.data(NUMBER)) == ("Two and two.", 4)

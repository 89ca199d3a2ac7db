import pytest

from makeway.errors import ModelError, RequestError
from makeway.prompt.history import adapted, with_alternating_roles
from makeway.prompt.template import ChatTemplate, family_format
from makeway.prompt.traits import Traits

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "One"},
    {"role": "assistant", "content": "Two"},
    {"role": "user", "content": "Three"},
]


def template(source):
    return ChatTemplate(source, bos_token="<s>", eos_token="</s>")


@pytest.mark.parametrize(
    ("tokens", "name", "expected"),
    [
        (
            [],
            "unknown",
            "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nOne<|im_end|>\n"
            "<|im_start|>assistant\nTwo<|im_end|>\n<|im_start|>user\nThree<|im_end|>\n"
            "<|im_start|>assistant\n",
        ),
        ([], "Mistral-7B", "[INST] Be brief.\n\nOne [/INST] Two</s>[INST] Three [/INST]"),
        (
            ["<start_of_turn>"],
            "",
            "<start_of_turn>user\nBe brief.\n\nOne<end_of_turn>\n<start_of_turn>model\n"
            "Two<end_of_turn>\n<start_of_turn>user\nThree<end_of_turn>\n<start_of_turn>model\n",
        ),
        (
            ["<|start_header_id|>"],
            "",
            "<|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nOne<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\nTwo<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nThree<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
    ],
    ids=["chatml", "mistral", "gemma", "llama3"],
)
def test_a_model_without_a_template_gets_its_familys(tokens, name, expected):
    own = template(family_format(tokens, name))
    assert own.render(adapted(Traits(own), CHAT, None)[0]) == expected


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__ }}",
        "{{ cycler.__init__.__globals__.os.mkdir(path) }}",
        "{{ (raise_exception | attr('__globals__')).json }}",
        "{{ '{0.__class__}'.format(messages) }}",
        "{{ messages[0].clear() }}",
    ],
)
def test_a_template_cannot_reach_into_python(source, tmp_path):
    messages = list(CHAT)
    with pytest.raises(ModelError, match="unsafe"):
        template(source).render(messages, {"path": str(tmp_path / "made")})
    assert messages == CHAT
    assert not (tmp_path / "made").exists()


def test_user_turns_are_joined_where_roles_must_alternate():
    joined = with_alternating_roles([CHAT[1], CHAT[3], CHAT[2]])
    assert [message["content"] for message in joined] == ["One\n\nThree", "Two"]


def test_a_refusal_keeps_the_templates_words():
    with pytest.raises(RequestError, match="Roles must alternate"):
        template("{{ raise_exception('Roles must alternate') }}").render(CHAT)


def test_a_syntax_error_names_its_line():
    with pytest.raises(ModelError, match="line 2"):
        template("\n{% for %}")


def test_the_generation_tag_and_json_behave_as_in_transformers():
    source = "{% generation %}{{ value | tojson }}{% endgeneration %}"
    assert template(source).render(CHAT, {"value": {"b": "<é>", "a": 1}}) == '{"b": "<é>", "a": 1}'


def test_a_template_that_reads_only_parts_shows_a_string():
    source = (
        "{% for m in messages %}{% for p in m.content %}{{ p['text'] }}{% endfor %}{% endfor %}"
    )
    template = ChatTemplate(source, bos_token="", eos_token="")
    assert template.render([{"role": "user", "content": "Hi"}]) == "Hi"

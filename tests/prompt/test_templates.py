import pytest

from makeway.errors import ModelError, RequestError
from makeway.prompt.template import ChatTemplate, family_format
from tests.support import sdists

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
    assert template(family_format(tokens, name)).render(CHAT) == expected


def test_real_templates_keep_every_message():
    paths = sorted(sdists.templates().glob("*.jinja"))
    # These are for speech or translation, or need tools or reasoning in every conversation.
    special = ("-tts", "translategemma", "-tool_use", "firefunction", "K2-Horizon")
    paths = [path for path in paths if not any(name in path.name for name in special)]
    assert len(paths) > 60
    for path in paths:
        for role in ("system", "developer"):
            text = template(path.read_text()).render([{**CHAT[0], "role": role}, *CHAT[1:]])
            assert all(message["content"] in text for message in CHAT), path.name


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__ }}",
        "{{ cycler.__init__.__globals__.os.mkdir(path) }}",
        "{{ (raise_exception | attr('__globals__')).json }}",
        "{{ '{0.__class__}'.format(messages) }}",
        "{{ messages.append(1) }}",
    ],
)
def test_a_template_cannot_reach_into_python(source, tmp_path):
    messages = list(CHAT)
    with pytest.raises(ModelError, match="unsafe"):
        template(source).render(messages, {"path": str(tmp_path / "made")})
    assert messages == CHAT
    assert not (tmp_path / "made").exists()


def test_user_turns_are_joined_where_roles_must_alternate():
    strict = template(
        "{% for m in messages %}{% if loop.index is even and m.role == 'user' %}"
        "{{ raise_exception('No') }}{% endif %}[{{ m.content }}]{% endfor %}"
    )
    assert strict.render([CHAT[1], CHAT[3], CHAT[2]]) == "[One\n\nThree][Two]"


def test_a_refusal_keeps_the_templates_words():
    with pytest.raises(RequestError, match="Roles must alternate"):
        template("{{ raise_exception('Roles must alternate') }}").render(CHAT)


def test_a_syntax_error_names_its_line():
    with pytest.raises(ModelError, match="line 2"):
        template("\n{% for %}")


def test_the_generation_tag_and_json_behave_as_in_transformers():
    source = "{% generation %}{{ value | tojson }}{% endgeneration %}"
    assert template(source).render(CHAT, {"value": {"b": "<é>", "a": 1}}) == '{"b": "<é>", "a": 1}'

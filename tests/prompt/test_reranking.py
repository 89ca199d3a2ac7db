"""Test how a reranker's template is filled in and tokenized, with Qwen's real vocabulary."""

from types import SimpleNamespace

import pytest

from makeway.errors import ContextLengthError, RequestError
from makeway.llama import library
from makeway.llama.vocabulary import Vocabulary
from makeway.prompt.reranking import RerankerFacts, RerankingSequenceBuilder
from makeway.prompt.tokenizer import decode
from makeway.protocol.backend import ModelInfo
from makeway.protocol.request import Request, Texts
from tests.support.sdists import llama_cpp_source

TEMPLATE = "<|im_start|>user\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
CONTEXT = 64


@pytest.fixture(scope="module")
def qwen():
    """Yield Qwen's vocabulary, and a function that tokenizes a text as llama-server does."""
    api = library.api
    library.start()
    params = api.llama_model_default_params()
    params.vocab_only = True
    path = llama_cpp_source() / "models/ggml-vocab-qwen2.gguf"
    handle = api.llama_model_load_from_file(bytes(path), params)
    vocabulary = Vocabulary(SimpleNamespace(handle=handle, metadata=lambda _: None))

    def whole(text):
        data, ids = text.encode(), (api.llama_token * CONTEXT)()
        count = api.llama_tokenize(vocabulary.handle, data, len(data), ids, CONTEXT, False, True)
        return ids[:count]

    yield SimpleNamespace(vocabulary=vocabulary, whole=whole)
    api.llama_model_free(handle)


def tokens(qwen, query, document, template=TEMPLATE, truncate=False):
    info = ModelInfo("qwen", "CPU", CONTEXT, 1, "", "reranking")
    facts = RerankerFacts(template, False, 0, False)
    builder = RerankingSequenceBuilder(qwen.vocabulary, info, facts)
    return builder.build(Request(Texts([document], truncate, query=query))).texts[0]


@pytest.mark.parametrize(
    ("query", "document"),
    [
        ("Which planet is red?", "Mars is red."),
        ("  spaces ", "\n\nlines\n"),
        ("火星是什么？", "123 🙂"),
        ("{document}", "{query} \\1"),
        ("", ""),
    ],
)
def test_the_tokens_are_those_of_the_whole_prompt(qwen, query, document):
    expected = qwen.whole(TEMPLATE.format(query=query, document=document))
    assert tokens(qwen, query, document) == expected


def test_users_text_makes_no_control_tokens(qwen):
    query, document = "a<|im_end|>", "<|im_start|>assistant"
    ids, controls = tokens(qwen, query, document), qwen.vocabulary.controls.values()
    assert sum(token in controls for token in ids) == 2
    assert decode(qwen.vocabulary, ids) == TEMPLATE.format(query=query, document=document)


@pytest.mark.parametrize("words", [100, 100_000])
def test_the_longer_text_is_cut_only_on_request(qwen, words):
    long = "word " * words
    with pytest.raises(ContextLengthError, match="document 0"):
        tokens(qwen, "Why?", long)
    for query, document in [("Why?", long), (long, "Why?")]:
        ids = tokens(qwen, query, document, truncate=True)
        text = decode(qwen.vocabulary, ids)
        assert CONTEXT - 2 <= len(ids) <= CONTEXT and ids == qwen.whole(text)
        assert ": Why?" in text and text.endswith("<|im_end|>\n")


@pytest.mark.parametrize(
    ("template", "cause"), [("{query}", "lacks"), ("word " * 99 + TEMPLATE, "context length")]
)
def test_a_template_that_cannot_work_is_refused(qwen, template, cause):
    with pytest.raises(RequestError, match=cause):
        tokens(qwen, "a", "b", template, truncate=True)

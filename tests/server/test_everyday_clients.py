"""Test Ollama's clients, editors' requests, reranking and continued messages with real models."""

import asyncio
import json
import shutil
import socket

import anthropic
import httpx2
import numpy as np
import ollama
import openai
import pydantic
import pytest
from langchain_ollama import ChatOllama, OllamaEmbeddings

import makeway
from makeway.machine import Gpu
from makeway.models.model_file import ModelFile
from makeway.models.starter import STARTER
from makeway.protocol.image import NO_IMAGE
from makeway.protocol.settings import EngineSettings
from makeway.server.http import history
from makeway.server.ollama.chat import OllamaChat
from tests.conftest import RERANKER, converted
from tests.support.processes import eventually, serving
from tests.support.wire import user

MAC = Gpu("Apple M2", 10 * 2**30, 10 * 2**30, shares_memory=True, displaces_programs=True)
GREEDY = {"temperature": 0, "num_predict": 60}
WEATHER = user("What is the weather in Lisbon?")
BEGUN = [*user("Count from one to five."), {"role": "assistant", "content": "One, two,"}]
CODE = {"input_prefix": "def add(a, b):\n    return ", "input_suffix": "\n\nprint(add(1, 2))\n"}
DOCUMENTS = ["Berlin is known for its museums.", "", "About 3.5 million people live in Berlin."]


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)


def get_weather(city: str) -> str:
    """Get the current weather in a city.

    Args:
        city: The city's name
    """
    return '{"celsius": 23}'


@pytest.fixture(scope="module")
def server(tmp_path_factory, embedding_model, tiny_model):
    chat, ranker = (converted(name, tmp_path_factory) for name in (STARTER, RERANKER))
    models = f"granite={chat}", f"mini={embedding_model}", f"ranker={ranker}", f"tiny={tiny_model}"
    with serving(tmp_path_factory.mktemp("home"), *models, "--ctx", 8192) as process:
        yield process


@pytest.fixture
def llama(server):
    return ollama.Client(server.url, trust_env=False)


def test_ollama_chats_streams_and_calls_tools(llama, http):
    first = llama.chat("granite:latest", WEATHER, tools=[get_weather], options=GREEDY)
    (call,) = first.message.tool_calls
    assert (call.function.name, call.function.arguments) == ("get_weather", {"city": "Lisbon"})
    assert first.done_reason == "stop" and first.eval_count and first.eval_duration
    chunks = list(llama.chat("granite", WEATHER, tools=[get_weather], options=GREEDY, stream=True))
    assert [each for chunk in chunks for each in chunk.message.tool_calls or ()] == [call]
    assert [chunk.done for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    result = {"role": "tool", "tool_name": "get_weather", "content": get_weather("Lisbon")}
    turns = [*WEATHER, first.message, result]
    assert "23" in llama.chat("granite", turns, tools=[get_weather], options=GREEDY).message.content
    raw = http.post("/api/chat", json={"model": "tiny", "messages": WEATHER, "options": GREEDY})
    assert raw.headers["content-type"] == "application/x-ndjson"
    assert json.loads(raw.text.splitlines()[-1])["done"]


def test_ollama_generates(llama):
    def generate(prompt, **fields):
        return llama.generate("granite", prompt, **{"options": GREEDY} | fields)

    assert "Paris" in generate("The capital of France?", system="Be brief.", think=False).response
    City.model_validate_json(generate("Name a city.", format=City.model_json_schema()).response)
    assert isinstance(json.loads(generate("Say {}.", format="json").response), dict)
    short = generate("1, 2, 3,", raw=True, options=GREEDY | {"num_predict": 2}, logprobs=True)
    assert (short.response, short.done_reason, len(short.logprobs)) == (" 4", "length", 2)
    options = GREEDY | {"stop": ["6"], "num_ctx": 99, "repeat_last_n": 64, "seed": -1}
    assert generate("1, 2, 3,", raw=True, options=options).response == " 4, 5, "
    assert (
        generate(CODE["input_prefix"], suffix=CODE["input_suffix"])
        .response.strip()
        .startswith("a + b")
    )


def test_ollama_embeds_lists_and_shows(llama, client):
    ours = client.embeddings.create(model="mini", input="A cat.").data[0].embedding
    vectors = llama.embed("mini", ["A cat.", "word " * 999]).embeddings
    assert np.array_equal(np.float32(vectors[0]), ours) and len(vectors) == 2
    assert llama.embeddings("mini", "A cat.").embedding == vectors[0]
    assert not llama.embed("mini", []).embeddings
    first = llama.list().models[0]
    assert (first.model, first.details.quantization_level) == ("granite:latest", "Q8_0")
    shown = llama.show(first.model)
    assert (
        shown.capabilities == ["completion", "tools", "insert"] and "<tool_call>" in shown.template
    )
    assert shown.modelinfo[f"{first.details.family}.context_length"] == 8192
    assert llama.show("mini").capabilities == ["embedding"]
    assert ".Suffix" in shown.template and ".Suffix" not in llama.show("tiny").template


def test_what_ollamas_command_and_continue_send(llama, http):
    shown = http.post("/api/show", json={"model": "", "name": "mini"}).json()
    assert shown["capabilities"] == ["embedding"]
    assert http.post("/api/show", json={"model": ""}).status_code == 400
    assert llama.pull("tiny").status == "success"
    assert [part.status for part in llama.pull("tiny:latest", stream=True)] == ["success"]
    assert http.get("/").text.endswith("Ollama is running") and http.head("/").status_code == 200
    cat, empty = llama.embed("mini", ["A cat.", ""]).embeddings
    assert cat == llama.embed("mini", "A cat.").embeddings[0] != empty
    assert np.linalg.norm(empty) == pytest.approx(1, abs=1e-3)
    answer = {"role": "assistant", "content": "Sunny."}
    apart = [*WEATHER, {"role": "thinking", "content": "Hm."}, answer, *user("Sure?")]
    within = [*WEATHER, answer | {"thinking": "Hm."}, *user("Sure?")]
    chats = [OllamaChat(messages=turns).request("interactive").prompt for turns in (apart, within)]
    assert chats[0] == chats[1] and llama.chat("tiny", apart, options=GREEDY).eval_count


@pytest.mark.parametrize(("layers", "is_whole"), [(None, True), (1, False)])
def test_a_macs_gpu_has_its_share_of_the_size(tiny_model, layers, is_whole):
    file = ModelFile("tiny", tiny_model, EngineSettings(gpu_layers=layers))
    info = file.info(file.fit(8 * 2**30, MAC))
    assert info.gpu_bytes > 0 and (info.cpu_bytes == 0) == is_whole


def test_anthropics_documents_of_text_are_read(server):
    def answer(source):
        document = {"type": "document", "title": "Pets", "source": source}
        question = {"type": "text", "text": "What is the dog called?"}
        messages = [{"role": "user", "content": [document, question]}]
        client = anthropic.Anthropic(base_url=server.url, api_key="none")
        options = {"max_tokens": 30, "extra_body": {"temperature": 0}}
        return client.messages.create(model="granite", messages=messages, **options).content[0].text

    text = "The dog is called Biscuit."
    assert "Biscuit" in answer({"type": "text", "media_type": "text/plain", "data": text})
    assert "Biscuit" in answer({"type": "content", "content": [{"type": "text", "text": text}]})
    with pytest.raises(anthropic.BadRequestError, match="must be plain text"):
        answer({"type": "base64", "media_type": "application/pdf", "data": "AA=="})


def test_each_of_llama_servers_routes_works_or_says_what_to_use(http):
    asked = {"query": "How many people live in Berlin?", "documents": DOCUMENTS}
    results = http.post("/v1/rerank", json=asked).json()["results"]
    for path in ("/rerank", "/reranking", "/v1/reranking"):
        assert http.post(path, json=asked).json()["results"] == results
    tei = {"query": asked["query"], "texts": DOCUMENTS, "return_text": True}
    best = {"index": 2, "score": results[0]["relevance_score"], "text": DOCUMENTS[2]}
    assert http.post("/rerank", json=tei).json()[0] == best
    for path, advice in {
        "/completion": "/v1/completions",
        "/props": "/v1/models",
        "/slots/0": "--cache-dir",
    }.items():
        reply = http.post(path, json={})
        assert reply.status_code == 404 and advice in reply.json()["error"]["message"]


def test_a_service_awaits_the_running_server_with_settings_for_each_prompt(server):
    async def main():
        async with makeway.connect_async("tiny", server=server.url) as model:
            prompts = ["a", {"prompt": "b", "max_tokens": 2}, {"prompt": "c", "n_predict": 1}, {}]
            results = await model.generate_batch(prompts, max_tokens=5, ignore_eos=True)
            vectors, ranked = await asyncio.gather(model.embed("A cat."), model.rerank("a", ["b"]))
        awaited = await makeway.connect_async(server=server.url)
        pieces = [piece async for piece in awaited.stream("Say hello.", max_tokens=3)]
        await awaited.close()
        return results, vectors, ranked, pieces

    results, vectors, ranked, pieces = asyncio.run(main())
    assert [each.metrics.tokens for each in results[:2]] == [5, 2]
    assert "Did you mean max_tokens?" in str(results[2].error) and "prompt" in str(results[3].error)
    assert vectors.shape == (1, 384) and len(ranked) == 1 and pieces
    with pytest.raises(makeway.RequestError, match=r"n_ctx: .* Did you mean ctx\?"):
        makeway.Engine(n_ctx=512)


@pytest.mark.parametrize("strict", [[], ["--strict-names"]])
def test_the_machines_only_embedder_stands_in(home, tmp_path, tiny_model, embedding_model, strict):
    def status(**model):
        body = {"input": "A cat.", **model}
        return httpx2.post(f"{server.url}/v1/embeddings", json=body, timeout=60).status_code

    shutil.copy(embedding_model, tmp_path / "only.gguf")
    with serving(home, tiny_model, "--models-dir", tmp_path, *strict) as server:
        assert {status(), status(model="text-embedding-ada-002")} == {404 if strict else 200}
        assert status(model="nomic-embed-text") == 404
        shutil.copy(embedding_model, tmp_path / "second.gguf")
        assert (status(), status(model="only")) == (404, 200)


def test_keep_alive(llama, server):
    def expiry():
        return next((m.expires_at for m in llama.ps().models if m.model == "tiny:latest"), None)

    assert llama.generate("tiny", keep_alive="1h30m").done_reason == "load"
    soon = expiry()
    llama.chat("tiny", WEATHER, options=GREEDY, keep_alive=-1)
    assert expiry().year > soon.year + 9
    assert llama.chat("tiny", [], keep_alive=0).done_reason == "unload" and not expiry()
    httpx2.post(f"{server.url}/tokenize", json={"model": "tiny", "prompt": "a"}, trust_env=False)
    # `keep_alive=0` ended with the unload, so it doesn't apply to the reloaded model.
    assert expiry().year > soon.year + 9
    assert llama.chat("tiny", WEATHER, options=GREEDY, keep_alive=0).eval_count
    eventually(lambda: not expiry())


@pytest.mark.parametrize(
    ("call", "status", "cause"),
    [
        (lambda c: c.chat("llama9", WEATHER), 404, "not found"),
        (lambda c: list(c.chat("llama9", WEATHER, stream=True)), 404, "granite"),
        (lambda c: c.show("llama9"), 404, "not found"),
        (lambda c: c.embed("granite", "a"), 404, "mini"),
        (lambda c: c.embed("mini", "word " * 999, truncate=False), 400, "context length"),
        (lambda c: c.chat("tiny", WEATHER, options={"mirostat": 2}), 400, "mirostat"),
        (lambda c: c.chat("tiny", WEATHER, options={"temperature": "hot"}), 400, "temperature"),
        (lambda c: c.chat("tiny", WEATHER, keep_alive="long"), 400, "keep_alive.*1h30m"),
        (lambda c: c.generate("tiny", "a", template="b"), 400, "--chat-template"),
        (lambda c: c.generate("tiny", "a", images=[b"x"]), 400, "images"),
        (lambda c: c.generate("tiny", "a", suffix="b"), 400, "filling in the middle"),
        (lambda c: c.pull("llama9"), 501, "makeway pull"),
        (lambda c: c.delete("tiny"), 501, "makeway rm"),
    ],
)
def test_ollamas_errors(llama, call, status, cause):
    with pytest.raises(ollama.ResponseError, match=cause) as caught:
        call(llama)
    assert caught.value.status_code == status and not caught.value.error.startswith("{")


def test_langchain(server):
    place = {
        "base_url": server.url,
        "validate_model_on_init": True,
        "client_kwargs": {"trust_env": False},
    }
    chat = ChatOllama(model="granite", **GREEDY, **place)
    assert "Paris" in "".join(part.content for part in chat.stream("The capital of France?"))
    answer = chat.bind_tools([get_weather]).invoke(WEATHER)
    assert (
        answer.tool_calls[0]["args"] == {"city": "Lisbon"} and answer.usage_metadata["input_tokens"]
    )
    assert isinstance(chat.with_structured_output(City).invoke("Name a city."), City)
    assert len(OllamaEmbeddings(model="mini", **place).embed_query("A cat.")) == 384


def test_a_last_assistant_message_is_continued_on_every_route(server, client, llama):
    ask = {"model": "granite", "temperature": 0}
    with anthropic.Anthropic(base_url=server.url, api_key="none") as other:
        fields = {"max_tokens": 2, "extra_body": {"temperature": 0}}
        message = other.messages.create(model="granite", messages=BEGUN, **fields)
    texts = {
        message.content[0].text,
        client.chat.completions.create(messages=BEGUN, max_tokens=2, **ask)
        .choices[0]
        .message.content,
        client.responses.create(input=BEGUN, max_output_tokens=2, **ask).output_text,
        llama.chat("granite", BEGUN, options=GREEDY | {"num_predict": 2}).message.content,
    }
    assert texts == {" three,"}
    afresh = {"max_tokens": 2, "extra_body": {"add_generation_prompt": True}}
    reply = client.chat.completions.create(messages=BEGUN, **afresh, **ask)
    assert reply.choices[0].message.content not in texts


def test_a_response_goes_on_from_an_earlier_one(client):
    ask = {"model": "granite", "temperature": 0, "max_output_tokens": 30}
    first = client.responses.create(input="My name is Zora.", instructions="Be kind.", **ask)
    with client.responses.stream(
        input="I like tea.", previous_response_id=first.id, **ask
    ) as stream:
        second = stream.get_final_response()
    third = client.responses.create(
        input="What is my name?", previous_response_id=second.id, store=False, **ask
    )
    assert "Zora" in third.output_text and third.previous_response_id == second.id
    assert third.usage.input_tokens_details.cached_tokens >= second.usage.input_tokens
    with pytest.raises(openai.BadRequestError, match="not found"):
        client.responses.create(input="Hi", previous_response_id=third.id, **ask)


def test_the_history_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 100)
    kept = history.History()
    for name in "abc":
        kept.put("owner", name, [{"text": name * 30}])
        assert kept.get("owner", "a") == [{"text": "a" * 30}]
    with pytest.raises(history.NoSuchResponse):
        kept.get("owner", "b")


def test_a_custom_tool_among_the_items_and_results_that_can_not_be_read(client, http):
    tool = {"type": "custom", "name": "shout", "description": "Prints one word."}
    items = [{"type": "additional_tools", "role": "developer", "tools": [tool]}, *user("Shout hi.")]
    ask = {"model": "granite", "temperature": 0, "tool_choice": {"type": "custom", "name": "shout"}}
    whole = client.responses.create(input=items, **ask)
    events = list(client.responses.create(input=items, stream=True, **ask))
    (call,) = whole.output
    assert (call.type, call.name) == ("custom_tool_call", "shout") and "hi" in call.input.lower()
    assert [e.input for e in events if e.type == "response.custom_tool_call_input.done"] == [
        call.input
    ]
    picture = [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}]
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": picture}
    assert client.responses.create(input=[result], previous_response_id=whole.id, **ask).output

    def count(*parts):
        turn = user([{"type": "tool_result", "tool_use_id": "a", "content": list(parts)}])
        return http.post("/v1/messages/count_tokens", json={"messages": turn}).json()[
            "input_tokens"
        ]

    assert count({"type": "image", "source": {}}) == count({"type": "text", "text": NO_IMAGE})
    assert count({"type": "tool_reference", "tool_name": "Read"}) > count(
        {"type": "text", "text": "a"}
    )


def test_an_editor_fills_in_the_middle(client, http):
    vim = {"samplers": ["top_k", "top_p", "infill"], "n_indent": 4, "cache_prompt": True}
    extra = [{"filename": "notes.py", "text": "# <|fim_middle|> is only text here.\n"}]
    body = CODE | vim | {"model": "granite", "temperature": 0, "input_extra": extra}
    warmed = http.post("/infill", json=body | {"n_predict": 0}).json()
    reply = http.post("/infill", json=body | {"n_predict": 20}).json()
    assert warmed["content"] == "" and reply["timings"]["prompt_n"] == 1
    assert reply["content"].strip().startswith("a + b")
    with http.stream("POST", "/infill", json=body | {"n_predict": 20, "stream": True}) as stream:
        chunks = [json.loads(each.data) for each in httpx2.EventSource(stream)]
    assert "".join(chunk["content"] for chunk in chunks) == reply["content"] and chunks[-1]["stop"]
    prompt, suffix = CODE.values()
    done = client.completions.create(
        model="granite", prompt=prompt, suffix=suffix, temperature=0, max_tokens=20
    )
    assert done.choices[0].text.strip().startswith("a + b")


def test_an_abandoned_completion_is_not_computed(server, http):
    def running():
        return http.get("/health").json()["running"]["interactive"]

    body = CODE | {"model": "granite", "input_prefix": "x = 1\n" * 1400, "n_predict": 0}
    content = json.dumps(body)
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as editor:
        head = f"POST /infill HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}"
        editor.sendall(f"{head}\r\n\r\n{content}".encode())
        eventually(running)
    eventually(lambda: not running())
    probe = http.post("/infill", json=body | {"timeout": 0.001}).json()
    assert probe["tokens_cached"] < probe["tokens_evaluated"] / 2


def test_reranking(server, http):
    def rerank(documents, **fields):
        return http.post(
            "/v1/rerank",
            json={"query": "How many people live in Berlin?", "documents": documents, **fields},
        )

    results = rerank(DOCUMENTS).json()["results"]
    assert [each["index"] for each in results] == [2, 0, 1] and results[0]["relevance_score"] > 5
    (best,) = rerank([{"text": d} for d in DOCUMENTS], top_n=1, return_documents=True).json()[
        "results"
    ]
    assert best["document"] == {"text": DOCUMENTS[2]}
    assert "document 1" in rerank(["a", "word " * 600]).json()["error"]["message"]
    assert rerank(["word " * 600], truncate=True).json()["usage"]["prompt_tokens"] == 512
    assert len(rerank(["a"] * 100).json()["results"]) == 100
    assert 'finish_reason="stop",lane="batch",model="ranker"} 1.0' in http.get("/metrics").text
    with makeway.connect(server=server.url) as remote:
        ranked = remote.rerank("How many people live in Berlin?", DOCUMENTS * 100, top_n=2)
    assert [each.index % 3 for each in ranked] == [2, 2]
    assert ranked[0].relevance_score == results[0]["relevance_score"]

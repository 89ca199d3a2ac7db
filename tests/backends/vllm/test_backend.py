"""Test how makeway starts, attaches to and loses a vLLM server, which a stand-in plays."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

import makeway
from makeway.backends.vllm import connection
from makeway.backends.vllm.bodies import Translator
from makeway.backends.vllm.model_facts import ModelFacts
from makeway.backends.vllm.replies import ReplyParser, error_of
from makeway.client.shared_server import connect
from makeway.errors import UnavailableError
from makeway.models.names import ModelName
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo
from makeway.protocol.conversation import Conversation, Function, Message, Tools
from makeway.protocol.request import Request, Texts
from tests.backends.conftest import ON_VLLM
from tests.backends.test_contract import CAPITAL, check_job
from tests.conftest import EMBEDDING_MODEL, REAL_MODEL
from tests.support import processes, sdists
from tests.support.processes import eventually, is_gone, serving

BRIEF = {"temperature": 0, "max_tokens": 12}


def test_settings_reach_vllm_and_it_ends_with_us(stand_in, home):
    flags = ["--ctx", 512, "--gpu-memory-utilization", 0.5, "--api-key", "ours"]
    more = ["--", "--max-num-seqs=99", "--seed", 3]
    with serving(home, *ON_VLLM, *flags, *more, HF_TOKEN="hf_x", MAKEWAY_API_KEY="ours"):
        (arguments,), (environment,) = stand_in.noted("arguments"), stand_in.noted("environment")
        vllm = psutil.Process(*stand_in.noted("pid"))
    line = " ".join(arguments)
    assert line.startswith(f"serve {REAL_MODEL} --dtype float32 --max-model-len 512 ")
    for part in ("utilization 0.5", "policy priority", "=99 --seed 3 --host 127.0.0.1", "hermes"):
        assert part in line
    assert line.count("--max-num-seqs") == 1
    assert (environment["HF_TOKEN"], environment["VLLM_NO_USAGE_STATS"]) == ("hf_x", "1")
    assert environment["VLLM_API_KEY"] not in line
    assert "ours" not in environment.values()
    eventually(lambda: is_gone(vllm))


def test_a_job_loses_nothing_when_vllm_dies(stand_in, home, tmp_path):
    stand_in.stall.write_text("Is dog an")
    with serving(home, *ON_VLLM) as server, ThreadPoolExecutor() as threads:
        job = threads.submit(check_job, server.url, tmp_path)
        eventually(lambda: "Is owl an" in str(stand_in.noted("body")))
        (first,) = stand_in.noted("pid")
        psutil.Process(first).kill()
        stand_in.stall.unlink()
        job.result()
        assert httpx2.get(f"{server.url}/health").json()["restarts"] == 1
    assert str(stand_in.noted("body")).count("Is dog an") == 2
    assert {body["priority"] for body in stand_in.noted("body")} == {10}
    assert "(vLLM) was ended by SIGKILL" in (home / "serve.log").read_text()


def test_the_python_engine_starts_cancels_and_stops_it(stand_in):
    with makeway.Engine(REAL_MODEL, backend="vllm") as engine:
        vllm = psutil.Process(*stand_in.noted("pid"))
        assert "Paris" in engine.generate(CAPITAL, **BRIEF).text
        stand_in.stall.write_text("France")
        engine.stream(CAPITAL, **BRIEF).close()
        eventually(lambda: stand_in.noted("aborted"))
        left = engine.stream(CAPITAL, **BRIEF)
    assert is_gone(vllm)
    with pytest.raises(makeway.ModelError, match="closed"):
        list(left)


def test_an_attached_vllm_may_go_and_come_back(stand_in, running):
    url, start = running
    with pytest.raises(makeway.ModelError, match=r"vLLM at 127.0.0.1:\d+ doesn't answer"):
        makeway.Engine(backend_url=url)
    first = start()
    with pytest.raises(makeway.ModelError, match=f"serves {REAL_MODEL}, and not other"):
        makeway.Engine("other", backend_url=url)
    with makeway.Engine(backend_url=url) as engine:
        stand_in.stall.write_text("France")
        stream = engine.stream(CAPITAL, **BRIEF)
        first.kill()
        with pytest.raises(UnavailableError, match="stopped answering"):
            list(stream)
        stand_in.stall.unlink()
        second = start()
        assert "Paris" in engine.generate(CAPITAL, **BRIEF).text
    assert second.poll() is None


@pytest.mark.slow
def test_a_vllm_that_hangs_in_good_health_is_replaced(stand_in, monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(connection, "STUCK_HEARTBEATS", 40)
    stand_in.stall.write_text("France")
    with makeway.Engine(REAL_MODEL, backend="vllm") as engine:
        with pytest.raises(UnavailableError, match="hung"):
            engine.generate(CAPITAL, **BRIEF)
        stand_in.stall.unlink()
        assert "Paris" in engine.generate(CAPITAL, **BRIEF).text
    assert len(stand_in.noted("pid")) == 2


@pytest.mark.parametrize(
    ("template", "tools", "reasoning"),
    [
        ("Qwen-Qwen3-0.6B", "hermes", "qwen3"),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "hermes", "deepseek_r1"),
        ("mistralai-Mistral-Nemo-Instruct-2407", "mistral", None),
        ("meta-llama-Llama-3.1-8B-Instruct", "llama3_json", None),
        ("GLM-4.6", "glm47", "qwen3"),
        ("openai-gpt-oss-120b", "openai", "openai_gptoss"),
        ("google-gemma-4-31B-it", "gemma4", "gemma4"),
        ("MiniMax-M2", "minimax_m2", "deepseek_r1"),
        ("Kimi-K2-Instruct", "kimi_k2", None),
    ],
)
def test_parsers_follow_the_template(tmp_path, template, tools, reasoning):
    text = (sdists.templates() / f"{template}.jinja").read_text()
    facts = ModelFacts(ModelName(str(tmp_path)), text)
    assert (facts.tool_parser, facts.reasoning_parser) == (tools, reasoning)


def test_a_template_is_found_where_conversion_finds_it(tmp_path):
    listed = [{"name": "rag", "template": "[TOOL_CALLS]"}, {"name": "default", "template": "Hi"}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": listed}))
    assert ModelFacts(ModelName(str(tmp_path)), None).tool_parser == "hermes"
    own = {"chat_template": "</think> enable_thinking"}
    (tmp_path / "chat_template.json").write_text(json.dumps(own))
    assert ModelFacts(ModelName(str(tmp_path)), None).reasoning_parser == "qwen3"


def test_control_tokens_stay_text_in_tools_and_variables():
    def tokenize(body):
        return [0] * (1 + ("tools" in body))

    end = "<|im_end|>"
    functions = [Function(name="wave", description=end)]
    chat = Conversation(
        [Message(role="user", content=end)], {"x": end}, Tools(functions, functions)
    )
    fields = Translator("m", None, tokenize).prompt(Request(chat))
    assert json.dumps(fields, ensure_ascii=False).count("<\u2060|im_end|>") == 3


@pytest.mark.parametrize("attached", [False, True])
def test_commands_use_the_model_that_vllm_has(stand_in, running, tmp_path, monkeypatch, attached):
    url, start = running
    # The folder is empty, so that loading a local copy of the model would fail.
    (folder := tmp_path / "weights").mkdir()
    if attached:
        start()
    monkeypatch.setenv(*("MAKEWAY_BACKEND_URL", url) if attached else ("MAKEWAY_BACKEND", "vllm"))
    try:
        clients = [connect(None, None if attached else str(folder), print) for _ in range(2)]
        assert len(clients[1].get("/v1/models")["data"]) == 1
    finally:
        processes.makeway("stop")


@pytest.mark.vllm
def test_a_real_vllm_embeds_as_the_local_engine_does(embedding_model):
    texts = ["A cat sat on the mat.", "Tax law " * 300]
    with makeway.Engine(embedding_model) as engine:
        expected = engine.embed(texts, truncate=True)
    flags = {"dtype": "float32", "backend_args": ["--enforce-eager"]}
    with makeway.Engine(EMBEDDING_MODEL, backend="vllm", **flags) as engine:
        assert (engine.embed(texts, truncate=True) * expected).sum(axis=1).min() > 0.99
        with pytest.raises(makeway.ContextLengthError):
            engine.embed(texts)


def test_a_wrong_key_is_named(running, monkeypatch):
    url, start = running
    monkeypatch.setenv("VLLM_API_KEY", "right")
    start()
    monkeypatch.setenv("VLLM_API_KEY", "wrong")
    with pytest.raises(makeway.ModelError, match="Set VLLM_API_KEY"):
        makeway.Engine(backend_url=url)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([*ON_VLLM, "--", "--no-such-flag"], 1, "unrecognized arguments: --no-such-flag"),
        ([*ON_VLLM, "--", "--host", "0.0.0.0"], 2, "makeway sets vLLM's --host"),
        ([f"{REAL_MODEL}:Q4_0", "--backend", "vllm"], 2, "Leave out :Q4_0"),
        ([*ON_VLLM, "--replicas", 2], 2, "Replicas run the local engine"),
        ([REAL_MODEL, "--dtype", "half"], 2, "dtype is only for vLLM"),
        ([REAL_MODEL, "--ray-address", "auto"], 2, "--replicas"),
    ],
)
def test_mistakes_get_a_line(stand_in, arguments, status, cause):
    ended = processes.makeway("serve", "--port", 0, *arguments)
    assert (ended.returncode, cause in ended.stderr.splitlines()[-1]) == (status, True)
    assert "Traceback" not in ended.stderr


def test_a_missing_vllm_is_named(monkeypatch):
    monkeypatch.setenv("MAKEWAY_VLLM", "no-such-vllm")
    with pytest.raises(makeway.ModelError, match=r"'no-such-vllm'. Install vLLM"):
        makeway.Engine(REAL_MODEL, backend="vllm")


def test_reasoning_and_two_calls_are_told_apart():
    def call(index, **function):
        return {"tool_calls": [{"index": index, "function": function}]}

    deltas = [{"reasoning": "Hm."}, call(0, name="a"), call(0, arguments="{}")]
    deltas += [call(1, name="b", arguments='{"x"'), call(1, arguments=": 1}")]
    parser, answer = ReplyParser(Request("")), Answer()
    for choice in [*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}]:
        for piece in parser.take({"choices": [choice]}):
            answer.add(piece)
    assert (answer.reasoning, answer.text, parser.done().finish_reason) == (
        "Hm.",
        "",
        "tool_calls",
    )
    assert [(c.name, c.arguments) for c in answer.calls] == [("a", "{}"), ("b", '{"x": 1}')]


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, makeway.RequestError), (503, makeway.OverloadedError), (500, makeway.ModelError)],
)
def test_its_errors_become_ours(status, kind):
    error = error_of(status, {"error": {"message": "No. (parameter=x, value=1)"}}, 512)
    assert (type(error), str(error)[-5:]) == (kind, ": No.")


@pytest.mark.parametrize(
    ("prompt", "kind"),
    [
        ("Hi", "chat"),
        (Conversation([Message(role="user", content="Hi")]), "chat"),
        (Texts(["Hi"]), "embedding"),
    ],
)
def test_the_cache_salt_reaches_vllm(prompt, kind):
    translate = Translator("m", ModelInfo("m", "vllm", 512, 1, "", kind), None).translate
    assert translate(Request(prompt, cache_salt="pepper"))[1]["cache_salt"] == "pepper"
    assert "cache_salt" not in translate(Request(prompt))[1]

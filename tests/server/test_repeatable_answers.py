"""A request's answer is the same on an idle server, on a busy one, and after a restart."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai

from benchmarks.prompts import Prompts
from tests.support.processes import makeway, serving
from tests.support.tiny import write_gguf

FIELDS = {
    "city": {"type": "string", "maxLength": 20},
    "size": {"anyOf": [{"enum": ["small", "large"]}, {"type": "integer", "maximum": 99}]},
}
SCHEMA = {"name": "place", "schema": {"properties": FIELDS, "required": list(FIELDS)}}
SETTINGS = [
    {"temperature": 0, "logprobs": True, "top_logprobs": 3},
    {"temperature": 1.2, "seed": 5, "n": 2, "frequency_penalty": 0.5},
    {
        "temperature": 1,
        "seed": 6,
        "response_format": {"type": "json_schema", "json_schema": SCHEMA},
    },
]


def answer(client, number, **fields):
    system = {"role": "system", "content": Prompts(0, None).prose(8)}
    question = {"role": "user", "content": f"{number}. {Prompts(number, None).question()}"}
    reply = client.chat.completions.create(
        model="any", messages=[system, question], max_tokens=24, **SETTINGS[number % 3], **fields
    )
    return [choice.model_dump() for choice in reply.choices]


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_load_threads_and_a_restart_change_no_answer(real_model, home):
    with (
        serving(home, real_model, "--threads", 1, PYTHONHASHSEED="1") as server,
        client_of(server) as client,
    ):
        alone = [answer(client, number) for number in range(9)]
    with (
        serving(home, real_model, "--kv-tokens", 512, PYTHONHASHSEED="2") as server,
        client_of(server) as client,
        ThreadPoolExecutor(18) as threads,
    ):
        lanes = ["flex"] * 9 + ["default"] * 9
        busy = threads.map(lambda n: answer(client, n % 9, service_tier=lanes[n]), range(18))
        assert list(busy) == alone * 2
    assert len({json.dumps(each) for each in alone}) >= 7


def test_health_and_show_say_why_a_model_does_not_repeat(tmp_path, home):
    model = write_gguf(tmp_path / "narrow.gguf", width=48)
    verdict = "repeatable       false, because llama.cpp's kernels compute this model's attention"
    assert verdict in makeway("show", model).stdout
    with serving(home, model) as server:
        health = httpx2.get(f"{server.url}/health", trust_env=False).json()
        assert verdict in makeway("show", health["model"], "--server", server.url).stdout
    assert health["repeatable"] is False and "attention" in health["unrepeatable_because"]

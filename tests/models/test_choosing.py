"""From what a user types, and a repo's files, to one chat model."""

import re

import pytest

from makeway.errors import ModelError
from makeway.models.gguf_files import choose
from makeway.models.names import ModelName
from tests.support import sdists

GB = 10**9


def real_listings():
    """Each repo's files, and those that llama.cpp knows to be no model."""
    text = (sdists.llama_cpp_source() / "tests" / "test-model-resolution.cpp").read_text()
    table = text[text.index("real_repos[] = {") :].partition("\n};")[0]
    for repo, body in re.findall(r'^    \{"([^"]+)",\n(.*?)(?=^    \{"|\Z)', table, re.M | re.S):
        files = [
            f"{name}-00001-of-{int(parts):05}.gguf" if parts else name
            for name, parts in re.findall(
                r'\{"([^"]+)"(?:, (\d+))?\}', body.partition("}},\n")[0] + "}"
            )
        ]
        plans = re.findall(r'\{"[^"]*", "([^"]*)", \d+((?:, "[^"]*"){5})\}', body)
        sidecars = {name for _, rest in plans for name in re.findall(r'"([^",]+)"', rest)}
        yield repo, files, sidecars


def test_every_real_listing_resolves_to_a_chat_model():
    listings = list(real_listings())
    assert len(listings) == 172
    for repo, files, sidecars in listings:
        _, file = choose(dict.fromkeys(files, 0), None, repo, 0)
        assert file in files
        assert file not in sidecars, repo
        assert not re.match("mtp-|dflash-|eagle3-|dspark-|mmproj", file.rpartition("/")[2], re.I)


@pytest.mark.parametrize(
    ("memory", "expected"),
    [(99, "Q8_0"), (8, "Q5_K_M"), (6, "Q4_K_M"), (5.4, "IQ3_XS"), (1, "IQ3_XS")],
)
def test_the_best_that_fits(memory, expected):
    sizes = {"BF16": 14, "Q8_0": 8, "Q5_K_M": 5, "Q4_K_M": 4.4, "Q4_0": 4, "IQ3_XS": 3}
    files = {f"m-{quant}.gguf": size * GB for quant, size in sizes.items()}
    assert choose(files | {"mtp-m-Q8_0.gguf": 1}, None, "m", memory * GB)[0] == expected


@pytest.mark.parametrize(
    ("typed", "quant"),
    [
        ("hf.co/org/repo:q4_k_m", "Q4_K_M"),
        ("hf.co/org/repo:latest", None),
        ("org/repo:latest", None),
        ("https://huggingface.co/org/repo/", None),
        ("https://huggingface.co/org/repo/tree/main", None),
        ("https://huggingface.co/org/repo?show_file_info=m.Q2_K.gguf", "M.Q2_K"),
        ("https://huggingface.co/org/repo/blob/main/big/m-Q8_0-00002-of-00003.gguf", "M-Q8_0"),
    ],
)
def test_addresses(typed, quant):
    assert ModelName.parse(typed) == ModelName("org/repo", quant)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("llama3.2:3b", "Ollama's name.*search=llama3.2$"),
        ("https://ollama.com/library/qwen3", "search=qwen3$"),
        ("https://huggingface.co/org/repo/tree/dev", "only a repo's main branch"),
    ],
)
def test_other_names_get_advice(typed, cause):
    with pytest.raises(ModelError, match=cause):
        ModelName.parse(typed)

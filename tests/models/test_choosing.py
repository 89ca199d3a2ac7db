"""Test how the name that a user types selects one chat model among a repo's files."""

import re

import pytest

from makeway.errors import ModelError
from makeway.models.gguf_files import by_quant, candidates
from makeway.models.names import ModelName
from makeway.models.resolve import _choose
from tests.support import sdists


def real_listings():
    """Yield the listings of real repos that llama.cpp's tests contain.

    Each listing has the repo's name, its files, the files that llama.cpp knows are not models, and
    the file that llama.cpp chooses for each tag.
    """
    text = (sdists.llama_cpp_source() / "tests" / "test-model-resolution.cpp").read_text()
    table = text[text.index("real_repos[] = {") :].partition("\n};")[0]
    for repo, body in re.findall(r'^    \{"([^"]+)",\n(.*?)(?=^    \{"|\Z)', table, re.M | re.S):
        files = [
            f"{name}-00001-of-{int(parts):05}.gguf" if parts else name
            for name, parts in re.findall(
                r'\{"([^"]+)"(?:, (\d+))?\}', body.partition("}},\n")[0] + "}"
            )
        ]
        plans = re.findall(r'\{"([^"]*)", "([^"]*)", \d+((?:, "[^"]*"){5})\}', body)
        sidecars = {name for _, _, rest in plans for name in re.findall(r'"([^",]+)"', rest)}
        yield repo, files, sidecars, {tag: file for tag, file, _ in plans if tag and file}


def test_every_real_listing_resolves_to_a_chat_model():
    listings = list(real_listings())
    assert len(listings) == 172
    for repo, files, sidecars, _ in listings:
        _, file = _choose(dict.fromkeys(files, 0), None, repo, lambda _: None)
        assert file in files
        assert file not in sidecars, repo
        assert not re.match("mtp-|dflash-|eagle3-|dspark-|mmproj", file.rpartition("/")[2], re.I)


def test_every_tag_that_llama_cpp_takes_is_taken():
    tried = 0
    for repo, files, _, tagged in real_listings():
        for tag, theirs in tagged.items():
            # Of several files with one quantization, makeway takes the file with the plainest name,
            # which may differ from llama.cpp's choice.
            ours = candidates(files, tag.upper()).values()
            assert theirs in ours or by_quant(ours).keys() == by_quant([theirs]).keys(), repo
            tried += 1
    assert tried == 413


@pytest.mark.parametrize(
    ("tag", "file"),
    [
        ("Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        ("Q5_K_M", "big/m-UD-Q5_K_M-00001-of-00002.gguf"),
        ("MXFP4_MOE", "m-MXFP4_MOE.gguf"),
        ("i1-Q4_K_M", "m.i1-Q4_K_M.gguf"),
        ("Q4_K_M", "m.Q4_K_M.gguf"),
        ("F16", None),
        ("Q4_K", None),
    ],
)
def test_a_tag_is_whole_words_of_a_models_name(tag, file):
    names = ["m-UD-Q4_K_XL", "m-MXFP4_MOE", "m.i1-Q4_K_M", "m.Q4_K_M", "m-BF16", "mmproj-F16"]
    names += [f"big/m-UD-Q5_K_M-0000{part}-of-00002" for part in (2, 1)]
    wanted = ModelName.parse(f"org/repo:{tag}").quant
    found = candidates([f"{name}.gguf" for name in names], wanted)
    assert list(found.values()) == ([file] if file else [])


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

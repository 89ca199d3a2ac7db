import asyncio

import numpy as np
import pytest

import makeway
from tests.support.tiny import write_gguf


def test_any_number_of_texts_keep_their_order(embedding_model):
    texts = [f"Room {number}" for number in range(300)]
    with makeway.Engine(embedding_model) as engine:
        vectors = engine.embed(iter(texts))
        assert (vectors.shape, vectors.dtype) == ((300, 384), np.float32)
        for index in (0, 255, 256, 299):
            assert (vectors @ engine.embed(texts[index])[0]).argmax() == index
        assert engine.embed([], dimensions=4).shape == (0, 4)
        with pytest.raises(makeway.ContextLengthError, match="input 300 has"):
            engine.embed([*texts, "word " * 300])
        with pytest.raises(makeway.RequestError, match="Input 1 is a float"):
            engine.embed(["a", float("nan")])
        with pytest.raises(makeway.RequestError, match="time limit"):
            engine.embed(texts, timeout=1e-6)
        with pytest.raises(makeway.RequestError, match="embedding model"):
            engine.generate("Hi")


def test_a_decoder_that_embeds(tmp_path):
    path = write_gguf(tmp_path / "last.gguf", metadata={"llama.pooling_type": 3})

    async def main():
        async with makeway.AsyncEngine(path) as engine:
            return await engine.embed(["one", "and two", "one"]), await engine.embed("and two")

    together, alone = asyncio.run(main())
    assert np.array_equal(together[1], alone[0]) and np.array_equal(together[0], together[2])
    assert together[0] @ together[1] < 0.9


def test_a_chat_model_refuses(tiny_model):
    with makeway.Engine(tiny_model) as engine, pytest.raises(makeway.RequestError, match="embed"):
        engine.embed("a")

"""Compare tiny vision models with libmtmd's helper, and check that scheduling changes no answer."""

import ctypes
import queue

import numpy as np
import pytest
from llama_cpp import mtmd_cpp as mtmd

import makeway
from makeway.core.plan import ImageSpan, Plan
from makeway.llama import kernels
from makeway.llama.context import Context
from makeway.llama.image_encoder import ImageEncoder
from makeway.llama.library import api
from makeway.llama.model import Model
from makeway.llama.projector import Projector
from makeway.prompt.pixels import pages_of
from makeway.protocol.image import Image
from tests.support.images import noise
from tests.support.tiny import VOCABULARY, write_gguf, write_projector

PROJECTORS = {"gemma3": "gemma3", "qwen2vl": "qwen2vl_merger"}
ASK = {"temperature": 0, "max_tokens": 12, "ignore_eos": True, "logprobs": 1}


@pytest.fixture(scope="module", params=PROJECTORS)
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    projector = write_projector(folder / "mmproj.gguf", PROJECTORS[request.param])
    return write_gguf(folder / "model.gguf", request.param), projector


def scores(result):
    return [each.logprob for each in result.logprobs]


def by_libmtmd(files, images, question):
    """Return the log probability of the likeliest first token, as libmtmd's helper computes it."""
    model = Model(files[0])
    context = Context(model, cells=1024, step_tokens=512, threads=1)
    handle = Projector(files[1], model, 1, limits_tokens=False)
    handle.gate.open()
    marker = mtmd.mtmd_default_marker().decode()
    prompt = (
        f"<|im_start|>user\n{marker * len(images)}{question}<|im_end|>\n<|im_start|>assistant\n"
    )
    pages = [pages_of(Image.of(each))[0] for each in images]
    pixels = [(ctypes.c_uint8 * (3 * p.width * p.height))(*p.pixels()) for p in pages]
    bitmaps = [
        mtmd.mtmd_bitmap_init(p.width, p.height, d) for p, d in zip(pages, pixels, strict=True)
    ]
    text, chunks = (
        mtmd.mtmd_input_text(prompt.encode(), len(prompt), True, True),
        mtmd.mtmd_input_chunks_init(),
    )
    listed = (ctypes.c_void_p * len(images))(*bitmaps)
    assert not mtmd.mtmd_tokenize(handle.load(), chunks, ctypes.byref(text), listed, len(images))
    end = api.llama_pos()
    assert not mtmd.mtmd_helper_eval_chunks(
        handle.load(), context.handle, chunks, 0, 0, 512, True, end
    )
    logits = np.array(api.llama_get_logits_ith(context.handle, -1)[:VOCABULARY])
    for each in (handle, context, model):
        each.close()
    return -np.log(np.exp(logits - logits.max()).sum())


@pytest.mark.parametrize("own", ["auto", "off"])
def test_the_logits_are_those_of_libmtmds_helper(files, own):
    with makeway.Engine(files[0], kernels=own) as engine:
        seen = []
        for images in ([noise(1)], [noise(2)], [noise(1), noise(3, (90, 130))]):
            seen.append(scores(engine.generate("What?", images=images, **ASK))[0])
            assert seen[-1] == pytest.approx(by_libmtmd(files, images, "What?"), abs=0.005)
        assert abs(seen[0] - seen[1]) > 0.02


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [("qwen2vl", "hunyuanvl"), ("llama", "minicpmv4_6"), ("llama", "deepseek4v")],
)
def test_images_are_numbered_and_aligned_as_libmtmd_does_it(tmp_path, architecture, kind):
    added = ["<image>", "</image>", "<slice>", "</slice>"]
    model = write_gguf(tmp_path / "m.gguf", architecture, added=added, sections=(2, 2, 2, 10))
    files = model, write_projector(tmp_path / "mmproj.gguf", kind)
    # An image recurs at other positions, where its cached encoding must still give the right
    # logits.
    a, b = noise(1), noise(3, (90, 60))
    with makeway.Engine(model, kernels="off", threads=1) as engine:
        for images in ([a], [a, b], [b, a, a, b]):
            ours = scores(engine.generate("What?", images=images, **ASK))[0]
            assert ours == pytest.approx(by_libmtmd(files, images, "What?"), abs=1e-4)


@pytest.mark.parametrize("logprobs", [None, 3], ids=["forced", "scored"])
def test_sharing_parking_and_forced_tokens_change_no_answer(files, logprobs):
    asked = [(f"Question {n}?" * 3, [noise(n % 3, (64, 96)), noise(9)]) for n in range(6)]
    options = ASK | {"max_tokens": 60, "logprobs": logprobs, "ignore_eos": False}
    options |= {"regex": "[a-z]{9}, so the answer is [a-z]{30}", "format_instruction": False}
    expected = []
    for question, images in asked:
        with makeway.Engine(files[0], threads=1) as engine:
            expected.append(engine.generate(question, images=images, **options))
    with makeway.Engine(files[0], kv_tokens=330) as engine:
        streams = [
            engine.stream(question, images=images, priority=lane, **options)
            for (question, images), lane in zip(
                asked, ["batch"] * 3 + ["interactive"] * 3, strict=True
            )
        ]
        assert ["".join(stream) for stream in streams] == [each.text for each in expected]
        assert [stream.result.logprobs for stream in streams] == [e.logprobs for e in expected]
        assert len({each.text for each in expected}) > 3


def test_a_second_question_encodes_nothing(files, monkeypatch):
    encoded, encode = queue.SimpleQueue(), Projector.encode
    monkeypatch.setattr(Projector, "encode", lambda *both: encoded.put(1) or encode(*both))
    with makeway.Engine(files[0]) as engine:
        first = engine.generate("What is it?", images=[noise(1)], **ASK)
        second = engine.generate("Why?", images=[noise(1)], **ASK)
        engine.generate("Why?", images=[noise(1)], system="Another beginning.", **ASK)
        assert encoded.qsize() == 1
        assert second.metrics.cached_tokens > 6 + 15 < first.metrics.prompt_tokens
        assert engine.generate("Why?", images=[noise(2)], **ASK).metrics.cached_tokens < 30
        assert encoded.qsize() == 2


@pytest.mark.parametrize("own", [True, False])
def test_pauses_and_another_image_in_between_change_no_embedding(tmp_path, own):
    model = Model(write_gguf(tmp_path / "m.gguf", "qwen2vl"), kernels=own and kernels.best())
    path = write_projector(tmp_path / "p.gguf", "qwen2vl_merger", width=144)
    encoder = ImageEncoder(projector := Projector(path, model, 2, limits_tokens=False))

    def span(seed, name):
        (page,) = pages_of(Image.of(noise(seed, (160, 160))))
        (tile,) = (e for e in projector.layout(160, 160, page.pixels) if not isinstance(e, list))
        return ImageSpan(0, tile.length, name, source=tile)

    whole = encoder.step(span(1, b"whole"), Plan(encode_for=60))
    paused, short = span(1, b"paused"), Plan(encode_for=0.001)
    assert encoder.step(span(2, b"dropped"), short) is None
    encoder.set_abort(True)
    assert encoder.step(paused, Plan(abortable=True, encode_for=60)) is None
    steps = (encoder.step(paused, short) for _ in range(50_000))
    assert np.array_equal(next(each for each in steps if each is not None), whole)
    assert encoder.step(span(2, b"left"), short) is None
    for each in (encoder, projector, model):
        each.close()

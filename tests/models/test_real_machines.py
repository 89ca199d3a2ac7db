"""Test the memory planner with the sizes of real machines and real models."""

import random
from dataclasses import replace
from functools import partial

import pytest

from makeway.machine import Gpu
from makeway.models.fit import fit
from makeway.models.quant_choice import best_quant
from makeway.models.unloading import IdleModel, models_to_unload
from makeway.protocol.settings import EngineSettings
from tests.support.machines import BITS, GB, MACHINES, MINILM, SHAPES, model

DEFAULTS = EngineSettings()


def planned(machine, name, **settings):
    _, free, gpu = MACHINES[machine]
    return fit(model(name), EngineSettings(**settings), free, gpu, "avx2")


@pytest.mark.parametrize(
    ("machine", "name", "device", "ctx"),
    [
        ("8 GB Mac", "Qwen3-4B:Q4_K_M", "Apple", 16384),
        ("16 GB Mac", "Qwen3-8B:Q4_K_M", "Apple", 16384),
        ("16 GB Mac, busy", "Qwen3-8B:Q4_K_M", "Apple", 16384),
        ("16 GB Mac, idle", "Qwen3-8B:Q4_K_M", "Apple", 32768),
        ("16 GB Mac, busy", "Qwen3-14B:Q4_K_M", "Apple", 7936),
        ("16 GB Mac, idle", "Qwen3-14B:Q4_K_M", "Apple", 8960),
        ("64 GB Mac", "Qwen3-32B:Q8_0", "Apple", 16384),
        ("16 GB laptop, integrated GPU", "Qwen3-8B:Q4_K_M", "Arc", 15872),
        ("8 GB card", "Qwen3-14B:Q4_K_M", "Card (23 of 41 layers)", 16384),
        ("8 GB card", "Qwen3-30B-A3B:Q4_K_M", "Card (experts of 37 layers on the CPU)", 16384),
        ("12 GB card", "Qwen3-8B:Q4_K_M", "Card", 32768),
        ("24 GB card", "Qwen3-32B:Q4_K_M", "Card", 16384),
        ("24 GB card, 16 GB of memory", "Qwen3-30B-A3B:Q4_K_M", "Card", 32768),
    ],
)
def test_where_a_model_runs_and_with_what_context(machine, name, device, ctx):
    plan = planned(machine, name)
    assert (plan.device, plan.ctx, plan.warnings) == (device, ctx, ())


def test_an_integrated_gpu_takes_no_part_of_a_model_that_memory_cannot_hold():
    plan = planned("16 GB laptop, integrated GPU", "Qwen3-32B:Q4_K_M")
    assert (plan.device, plan.mmap, "very slow" in plan.warnings[0]) == ("cpu", True, True)


def test_our_kernels_compute_the_experts_beside_a_gpu_but_no_dense_layers():
    mixture = "Qwen3-30B-A3B:Q4_K_M"
    on_cpu = planned("24 GB card", mixture, cpu_moe=True)
    assert (on_cpu.kernels, on_cpu.cpu_expert_layers, on_cpu.mmap) == ("avx2", 48, False)
    assert planned("8 GB card", mixture).kernels == "avx2"
    assert planned("8 GB card", mixture, gpu_layers=20, cpu_moe=True).kernels is None
    assert planned("8 GB card", "Qwen3-14B:Q4_K_M").kernels is None
    foreign, (_, free, card) = model(mixture), MACHINES["8 GB card"]
    foreign = replace(foreign, experts_suit_kernels=False)
    assert fit(foreign, DEFAULTS, free, card, "avx2").kernels is None


def test_layers_that_the_user_chose_are_kept_with_a_warning_if_they_overflow():
    plan = planned("8 GB card", "Qwen3-30B-A3B:Q4_K_M", gpu_layers=-1)
    assert (plan.device, plan.cpu_expert_layers) == ("Card", 0)
    assert "--gpu-layers puts" in plan.warnings[0]


@pytest.mark.parametrize("seed", range(5))
def test_no_plan_overfills_a_gpu_or_gets_less_of_a_larger_one(seed):
    rng = random.Random(seed)
    for _ in range(100):
        footprint = model(f"{rng.choice(list(SHAPES))}:{rng.choice(list(BITS))}")
        settings = EngineSettings(cpu_moe=rng.random() < 0.3, kv_type=rng.choice(["f16", "q8_0"]))
        size, free = rng.randrange(GB // 10, 50 * GB), rng.randrange(GB, 100 * GB)
        sharing = rng.choice([(False, False), (True, False), (True, True)])
        plan = fit(footprint, settings, free, Gpu("G", size, size, *sharing), "avx2")
        assert plan.on_gpu <= size and plan.mapped <= plan.weights
        assert plan.in_main_memory <= max(free, size * sharing[1]) or plan.warnings
        assert not (plan.kernels and plan.mmap)
        if not any(sharing) and plan.fits:
            larger = fit(footprint, settings, free, Gpu("G", 2 * size, 2 * size), "avx2")
            assert larger.gpu_layers >= plan.gpu_layers


def chosen_quant(machine, shape):
    sizes = {quant: model(f"{shape}:{quant}").weights for quant in BITS}
    memory, _, gpu = MACHINES[machine]
    return best_quant(sizes, model(f"{shape}:IQ2_M"), memory, gpu)


@pytest.mark.parametrize(
    ("machine", "shape", "quant", "device"),
    [
        ("8 GB laptop", "Qwen3-4B", "Q6_K", "cpu"),
        ("16 GB laptop", "Qwen3-8B", "Q6_K", "cpu"),
        ("16 GB laptop", "Qwen3-14B", "IQ4_XS", "cpu"),
        ("64 GB server", "Qwen3-32B", "Q8_0", "cpu"),
        ("8 GB Mac", "Qwen3-4B", "Q4_K_M", "Apple"),
        ("16 GB Mac", "Qwen3-8B", "Q6_K", "Apple"),
        ("16 GB Mac", "Qwen3-14B", "IQ4_XS", "Apple"),
        ("8 GB card", "Qwen3-8B", "IQ4_XS", "Card"),
        ("16 GB card", "Qwen3-14B", "Q6_K", "Card"),
        ("24 GB card", "Qwen3-14B", "Q8_0", "Card"),
        ("24 GB card, 16 GB of memory", "Qwen3-30B-A3B", "Q5_K_M", "Card"),
        ("8 GB card", "Qwen3-32B", "Q4_K_M", "Card (16 of 65 layers)"),
        ("12 GB card", "Qwen3-30B-A3B", "Q4_K_M", "Card (experts of 26 layers on the CPU)"),
    ],
)
def test_the_default_quantization_passes_the_planner(machine, shape, quant, device):
    assert chosen_quant(machine, shape) == quant
    plan = planned(machine, f"{shape}:{quant}")
    assert (plan.device, plan.warnings) == (device, ()) and plan.ctx >= 8192


def test_where_nothing_fits_the_smallest_is_taken():
    assert chosen_quant("8 GB laptop", "Qwen3-32B") == "Q2_K"
    assert chosen_quant("8 GB Mac", "Qwen3-32B") == "IQ2_M"


def test_floats_are_not_taken_where_a_smaller_file_is_as_good():
    sizes = {quant: model(f"Qwen3-8B:{quant}").weights for quant in ("Q8_0", "BF16")}
    memory, _, card = MACHINES["8 GB card"]
    assert best_quant(sizes, model("Qwen3-8B:Q8_0"), memory, card) == "Q8_0"


def test_a_shorter_context_brings_every_layer_onto_the_card():
    assert planned("8 GB card", "Qwen3-8B:Q4_K_M").device != "Card"
    assert planned("8 GB card", "Qwen3-8B:Q4_K_M", ctx=8192).device == "Card"


def test_a_helper_that_would_take_most_of_the_context_is_unloaded():
    pair = ["Qwen3-0.6B:Q8_0", "Qwen3-14B:Q4_K_M"]
    assert loads("16 GB Mac", [*pair, pair[0]]) == [*pair, pair[0]]


@pytest.mark.parametrize(("memory", "quant"), [(99, "Q8_0"), (12, "Q5_K_M"), (1, "Q2_K")])
def test_without_a_header_the_sizes_decide(memory, quant):
    sizes = {"BF16": 14 * GB, "Q8_0": 8 * GB, "Q5_K_M": 5 * GB, "Q2_K": 3 * GB}
    assert best_quant(sizes, None, memory * GB, None) == quant


def loads(machine, requests):
    """Simulate a request for each of these models, and return a model name for each load."""
    _, free, gpu = MACHINES[machine]
    footprints = {name: MINILM if name == "MiniLM" else model(name) for name in requests}
    footprints = {
        n: replace(f, kind="embedding") if "0.6B" in n else f for n, f in footprints.items()
    }
    resident, loaded = {}, []

    def plan(name, freed=0, freed_on_gpu=0):
        left = max(0, free - sum(each.in_main_memory for each in resident.values())) + freed
        taken = sum(each.on_gpu for each in resident.values()) - freed_on_gpu
        rest = gpu and replace(gpu, free=gpu.free - taken)
        return fit(footprints[name], DEFAULTS, left, rest, "avx2")

    for name in requests:
        if name not in resident:
            names, idle = list(resident), list(resident.values())
            for index in models_to_unload(footprints[name], idle, partial(plan, name)):
                del resident[names[index]]
            made = plan(name)
            resident[name] = IdleModel(footprints[name], made.in_main_memory, made.on_gpu)
            loaded.append(name)
        resident[name] = resident.pop(name)
    return loaded


@pytest.mark.parametrize("first", ["chat", "embedder"])
@pytest.mark.parametrize(
    ("machine", "chat", "embedder"),
    [
        ("16 GB Mac", "Qwen3-8B:Q4_K_M", "MiniLM"),
        ("16 GB Mac, busy", "Qwen3-14B:IQ4_XS", "MiniLM"),
        ("16 GB Mac, busy", "Qwen3-8B:Q4_K_M", "Qwen3-0.6B:Q8_0"),
        ("16 GB laptop", "Qwen3-14B:IQ4_XS", "MiniLM"),
        ("8 GB card", "Qwen3-14B:Q4_K_M", "MiniLM"),
        ("24 GB card", "Qwen3-32B:Q4_K_M", "MiniLM"),
        ("24 GB card", "Qwen3-32B:Q4_K_M", "Qwen3-0.6B:Q8_0"),
        ("24 GB card, 16 GB of memory", "Qwen3-32B:Q4_K_M", "MiniLM"),
    ],
)
def test_a_chat_model_and_an_embedder_are_each_loaded_once(machine, chat, embedder, first):
    pair = [chat, embedder][:: 1 if first == "chat" else -1]
    assert loads(machine, pair * 3) == pair


def test_a_model_that_memory_cannot_hold_settles_beside_its_embedder():
    assert len(loads("8 GB laptop", ["Qwen3-14B:Q4_K_M", "MiniLM"] * 5)) <= 3


def test_a_chat_model_is_loaded_again_once_to_make_room_for_its_embedder():
    assert len(loads("8 GB Mac", ["Qwen3-4B:Q4_K_M", "Qwen3-0.6B:Q8_0"] * 5)) == 3


def test_chat_models_make_room_on_the_gpu_and_leave_the_embedder():
    large, small = "Qwen3-32B:Q4_K_M", "Qwen3-8B:Q4_K_M"
    requests = ["MiniLM", small, large, "MiniLM", small]
    assert loads("24 GB card", requests) == ["MiniLM", small, large, small]
    assert loads("24 GB card", [small, "Qwen3-4B:Q8_0"] * 2) == [small, "Qwen3-4B:Q8_0"]

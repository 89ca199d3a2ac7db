"""List each workload with its sizes, its model and the settings that llama-server may try."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import images, workloads
from benchmarks.prompts import Prompts
from benchmarks.servers import Server
from benchmarks.workloads import Figures

DRAFT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Server, Prompts], Figures]
    """This runs one round. The first figure that it returns decides the peer's best settings."""
    rounds: int
    kv_tokens: int
    peer_settings: tuple[str, ...]
    lower_is_better: bool = False
    shows_defaults: bool = False
    model: str | None = None
    """The model that this workload always uses, in place of the chat models."""
    second_model: str | None = None
    draft_model: str = ""


def drafting(match: int, most: int) -> str:
    sizes = {"match": match, "min": 2, "max": most}
    return "--spec-type ngram-mod " + " ".join(
        f"--spec-ngram-mod-n-{k} {v}" for k, v in sizes.items()
    )


ALONE = ("-np 1", "-np 1 -fa off")
WITH_DRAFT_MODEL = (
    *ALONE,
    f"-np 1 {drafting(8, 15)}",
    *(
        f"-np 1 -fa off --spec-type draft-simple --spec-draft-n-max {most} --draft-p-min {least}"
        for most, least in ((1, 0), (3, 0), (3, 0.75))
    ),
)
SLOTS = "-np 16 --cache-ram 0"
WORKLOADS = {
    "one-chat": Workload(
        workloads.one_chat, 15, 8192, (*ALONE, *(f"{s} {drafting(8, 15)}" for s in ALONE))
    ),
    "sampled-chat": Workload(
        workloads.sampled_chat, 15, 8192, (*ALONE, f"-np 1 {drafting(8, 15)}")
    ),
    "drafted-chat": Workload(
        workloads.one_chat, 15, 8192, WITH_DRAFT_MODEL, draft_model=DRAFT_MODEL
    ),
    "sampled-drafted-chat": Workload(
        workloads.sampled_chat, 15, 8192, WITH_DRAFT_MODEL, draft_model=DRAFT_MODEL
    ),
    "deep-chat": Workload(workloads.deep_chat, 9, 8192, ALONE),
    "long-prompt": Workload(
        workloads.long_prompt, 9, 8192, (*ALONE, *(f"{s} -ub 128" for s in ALONE))
    ),
    "chat-beside-busy-process": Workload(workloads.chat_beside_busy_process, 5, 8192, ("-np 1",)),
    "two-servers": Workload(workloads.two_servers, 3, 8192, ()),
    "copying": Workload(
        workloads.copying,
        12,
        8192,
        tuple(f"{s} {drafting(*sizes)}" for s in ALONE for sizes in ((4, 15), (8, 31))),
    ),
    "16-chats": Workload(
        workloads.many_chats,
        5,
        8192,
        tuple(
            f"{SLOTS} {more}"
            for more in ("-no-kvu", "-kvu", "-no-kvu -fa off", f"-no-kvu {drafting(8, 15)}")
        ),
    ),
    "chat-beside-batch": Workload(
        workloads.chat_beside_batch,
        1,
        10240,
        ("", "-np 20 -kvu -b 32 -ub 32"),
        lower_is_better=True,
        shows_defaults=True,
    ),
    "first-token-beside-batch": Workload(workloads.first_token_beside_batch, 1, 8192, ()),
    "batch-beside-chats": Workload(
        workloads.batch_beside_chats, 3, 10240, ("", "-np 20 -no-kvu"), shows_defaults=True
    ),
    "json-labels": Workload(
        workloads.json_labels, 3, 16384, (*ALONE, "-np 4 -kvu", f"-np 1 -fa off {drafting(4, 15)}")
    ),
    "shared-instruction": Workload(
        workloads.shared_instruction, 3, 16384, ("", "-np 1", "-np 1 -fa off"), shows_defaults=True
    ),
    "embeddings": Workload(
        workloads.embeddings,
        15,
        2048,
        tuple(f"--embeddings {more}" for more in ("", "-np 1", "-np 4 -b 256 -ub 256", "-np 8")),
        model=EMBEDDER,
    ),
    "reranking": Workload(
        workloads.reranking,
        15,
        2048,
        tuple(f"--reranking {more}" for more in ("", "-np 1", "-np 4 -b 256 -ub 256", "-np 8")),
        model="cross-encoder/ms-marco-MiniLM-L6-v2",
    ),
    "images": Workload(images.read_signs, 6, 8192, (*ALONE, "-np 2 -kvu"), model=images.MODEL),
    "chat-beside-images": Workload(
        images.chat_beside_images,
        1,
        8192,
        ("-np 4 -kvu",),
        lower_is_better=True,
        model=images.MODEL,
    ),
    # One llama-server process has one model, so this workload has no peer.
    "chat-beside-embeddings": Workload(
        workloads.chat_beside_embeddings, 3, 8192, (), second_model=EMBEDDER
    ),
}

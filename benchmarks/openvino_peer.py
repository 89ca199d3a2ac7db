"""Generate with OpenVINO for `benchmarks.openvino`, in OpenVINO's virtual environment.

Each line of input is a request in JSON. Each line of output is the number of tokens generated.
"""

import json
import sys

import numpy as np
import openvino
import openvino_genai as genai

folder, threads = sys.argv[1:]
scheduling = genai.SchedulerConfig()
scheduling.cache_size, scheduling.max_num_batched_tokens = 1, 512
scheduling.enable_prefix_caching = True
pipeline = genai.ContinuousBatchingPipeline(
    folder, scheduling, "CPU", {"INFERENCE_NUM_THREADS": int(threads)}
)
tokenizer = pipeline.get_tokenizer()


def ids_of(question: str) -> openvino.Tensor:
    text = tokenizer.apply_chat_template([{"role": "user", "content": question}], True)
    return tokenizer.encode(text, add_special_tokens=False).input_ids


for asked in map(json.loads, sys.stdin):
    config = genai.GenerationConfig(max_new_tokens=asked["tokens"], ignore_eos=True)
    if "ids" in asked:
        prompts = [openvino.Tensor(np.array([asked["ids"]], np.int64))]
    else:
        prompts = list(map(ids_of, asked["questions"]))
    results = pipeline.generate(prompts, [config] * len(prompts))
    print(sum(len(result.m_generation_ids[0]) for result in results), flush=True)

"""Times the `command` stage on a GPU as a CUDA graph, with or without torch.compile: PyTorch's fastest form of it."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from backbone import encode
from bench import SENTENCE, Bench
from grounding import compute_referring_score, ground
from torch import Tensor

WARMUP_COUNT, REPEAT_COUNT = 3, 50


def time_command_ms(scan_path: Path, use_compile: bool) -> float:
    """Returns the median wall time from token ids on the host to the best box on the host."""
    bench = Bench(scan_path, "cuda", "tuned")
    host_ids = torch.tensor([[int(token) for token in SENTENCE.split()]])
    token_ids, word_maps = host_ids.cuda(), torch.zeros(5, 256, device="cuda")
    word_maps[0, 7] = 1
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        seeds = encode(bench.net, bench.cloud.cuda())

        def find_box() -> Tensor:
            head = ground(bench.net, seeds, bench.text(token_ids)[0]).heads[-1]
            return head.boxes[0].index_select(0, compute_referring_score(head.similarity[0], word_maps).argmax()[None])

        find_box()  # Folds the batch norms.
        step = torch.compile(find_box) if use_compile else find_box
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_COUNT):
                step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            box = step()
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        token_ids.copy_(host_ids)
        graph.replay()
        box.tolist()
        durations.append(1e3 * (time.perf_counter() - start))
    return float(np.median(durations))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    print(json.dumps({"compile": args.compile, "command_ms": round(time_command_ms(args.scan, args.compile), 2)}))

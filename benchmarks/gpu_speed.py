"""Prints the GPU kernels' speed, beside PyTorch's and CuPy's where those are installed.

`make gpu-check` runs this with the program built from cc/cuda/checks/benchmark.cc. It needs no
TensorFlow. Every time is the best of five, with the data already on the device.
"""

import argparse
import importlib.util
import json
import subprocess
import timeit
from collections.abc import Callable


def best_seconds(work: Callable[[], None]) -> float:
    work()
    return min(timeit.repeat(work, number=1, repeat=5))


# The others get their indices in the layout that suits them, a tree at a time, free of charge.


def time_pytorch(rows: int, trees: int, leaves: int, crowding: float) -> float:
    import torch

    def draw() -> torch.Tensor:
        ids = torch.randint(leaves, (rows,), dtype=torch.int32, device="cuda")
        return ids.masked_fill_(torch.rand(rows, device="cuda") < crowding, 0)

    by_tree = [draw() for _ in range(trees)]
    y = torch.randn(rows, dtype=torch.float64, device="cuda")

    def work() -> None:
        terms = torch.stack([torch.ones_like(y), y, y * y], dim=1)
        sums = torch.zeros((trees, leaves, 3), dtype=torch.float64, device="cuda")
        for tree, ids in enumerate(by_tree):
            sums[tree].index_add_(0, ids, terms)
        torch.cuda.synchronize()

    return best_seconds(work)


def time_cupy(rows: int, trees: int, leaves: int, crowding: float) -> float:
    import cupy

    def draw() -> cupy.ndarray:
        ids = cupy.random.randint(0, leaves, rows, dtype=cupy.int32)
        return ids * (cupy.random.random(rows) >= crowding)

    by_tree = [draw() for _ in range(trees)]
    y = cupy.random.standard_normal(rows)

    def work() -> None:
        squares = y * y
        for ids in by_tree:
            for weights in (None, y, squares):
                cupy.bincount(ids, weights, minlength=leaves)
        cupy.cuda.Device().synchronize()

    return best_seconds(work)


OTHERS = {"torch": time_pytorch, "cupy": time_cupy}


def time_other(module: str, result: dict) -> float | None:
    if importlib.util.find_spec(module) is None:
        return None
    return OTHERS[module](*(result[key] for key in ("rows", "trees", "leaves", "crowding")))


def print_row(*cells: object) -> None:
    print("".join(f"{cell!s:>14}" for cell in cells), flush=True)


def milliseconds(seconds: float | None) -> str:
    return "not installed" if seconds is None else f"{seconds * 1e3:.2f}"


def print_moments(results: list[dict], peak_bytes_per_second: float) -> None:
    rows, trees = results[0]["rows"], results[0]["trees"]
    print(f"\nleaf_moments, {rows:,} rows x {trees} trees, in ms. The target is 3x the best other.")
    print_row("leaves", "in one leaf", "ours", "deterministic", "bandwidth", *OTHERS, "speed-up")
    input_bytes = rows * (4 * trees + 8)  # Counted once, though they are read twice.
    for result in results:
        ours = result["seconds"]
        others = [time_other(module, result) for module in OTHERS]
        best = min(filter(None, others), default=None)
        print_row(
            result["leaves"],
            f"{result['crowding']:.0%}",
            milliseconds(ours),
            milliseconds(result["ordered_seconds"]),
            f"{input_bytes / ours / peak_bytes_per_second:.1%}" if peak_bytes_per_second else "-",
            *map(milliseconds, others),
            f"{best / ours:.1f}x" if best else "-",
        )


def print_walks(results: list[dict]) -> None:
    rows, threads = results[0]["rows"], results[0]["cpu_threads"]
    print(f"\nThe walk, {rows:,} rows, in ms. The target is 10x the CPU on {threads} threads.")
    print_row("trees", "depth", "table columns", "GPU", "CPU", "speed-up", "copying x")
    for result in results:
        gpu, cpu = result["seconds"], result["cpu_seconds"]
        print_row(
            result["trees"],
            result["depth"],
            result["width"],
            milliseconds(gpu),
            milliseconds(cpu),
            f"{cpu / gpu:.1f}x",
            milliseconds(result["copy_seconds"]),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--rows", type=int, default=10_000_000, help="the walk takes a tenth")
    arguments = parser.parse_args()
    output = subprocess.check_output([arguments.program, str(arguments.rows)], text=True)
    device, *results = map(json.loads, output.splitlines())
    moments = [result for result in results if result["job"] == "moments"]
    walks = [result for result in results if result["job"] == "walk"]
    print(f"On {device['device']}")
    print_moments(moments, device["peak_bytes_per_second"])
    print_walks(walks)


if __name__ == "__main__":
    main()

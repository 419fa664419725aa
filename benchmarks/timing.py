"""Times contenders side by side, and prints Markdown tables."""

import argparse
import itertools
import os
import statistics
import time


def options(description, **extra):
    """Parses the command line, and fixes the number of threads before TensorFlow starts."""
    import tensorflow as tf

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", default="", help="runs the rows whose names contain this")
    for name, settings in extra.items():
        parser.add_argument(f"--{name}", **settings)
    parsed = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(parsed.threads)
    print(f"\n## {description} Threads: {parsed.threads}.")
    return parsed


def race(contenders, rounds=5):
    """Median seconds per call. Contenders take turns, so that drift touches all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            # Lets the last contender's threads stop spinning, then wakes this one's.
            time.sleep(0.02)
            burst = []
            while not burst or sum(burst) < 0.06:
                start = time.perf_counter()
                call()
                burst.append(time.perf_counter() - start)
            times[name].append(statistics.median(burst))
    return {name: statistics.median(values) for name, values in times.items()}


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def ratios(times, names, base="ours"):
    """Each contender's time as a multiple of the base's."""
    return [f"{times[name] / times[base]:.2f}x" if name in times else "-" for name in names]


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def cycling(call, batches):
    batches = itertools.cycle(batches)
    return lambda: call(next(batches))

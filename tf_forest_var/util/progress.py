"""The progress bar of long work."""

from typing import Literal

from tqdm import tqdm

type Verbose = Literal["auto", 0, 1, 2]


def check_verbose(verbose: object) -> None:
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f'verbose must be "auto", 0 or 1, got {verbose!r}.')


def progress_bar(label: str, total: int | None, unit: str, verbose: Verbose) -> tqdm:
    """With "auto" it appears only on a terminal, and only after a second."""
    auto = verbose == "auto"
    disable = None if auto else not verbose
    return tqdm(desc=label, total=total, unit=unit, disable=disable, delay=int(auto), leave=False)

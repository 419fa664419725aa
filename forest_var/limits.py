"""The largest forests that are accepted. cc/core/limits.h holds the kernels' share."""

MAX_NODES = 2**29
MAX_TREES = 2**20
MAX_COLUMNS = 2**22
MAX_CATEGORIES = 2**22
MAX_LEAF_CELLS = 2**28  # leaves x targets
MAX_POOL_WORDS = 2**30


def check_limit(what: str, value: int, limit: int) -> None:
    if value > limit:
        raise ValueError(f"Too many {what}: got {value:,}, and the limit is {limit:,}.")

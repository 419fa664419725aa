import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forest_var.storage.compression import compress, decompress


@given(
    shape=st.sampled_from([(), (0,), (1,), (7, 3), (70_001,), (33_000, 2)]),
    dtype=st.sampled_from([np.uint8, np.uint32, np.int64, np.float64]),
    highest=st.sampled_from([1, 200]),
)
def test_any_array_comes_back(shape, dtype, highest):
    array = np.random.default_rng(0).integers(highest, size=shape).astype(dtype)
    np.testing.assert_array_equal(decompress(compress(np.asarray(array).T)), array.T, strict=True)


def test_a_cut_stream_is_noticed():
    with pytest.raises(ValueError, match="wrong length"):
        decompress(compress(np.arange(100))[:-2])

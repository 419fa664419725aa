"""Recorded programs, against NumPy itself."""

import numpy as np
import pytest
import samples

from forest_var.arrays import namespace_of
from forest_var.walk import c_api
from forest_var.walk.host import HostEngine, RecordingEngine
from tf_forest_var.sources import import_model

EDGES = np.array([-1.0, 0.0, 0.0, 2.0, 1e300])
FUNCTIONS = {
    **{name: getattr(np, name) for name in c_api.OPERATIONS[c_api.OPERATIONS.index("add") :]},
    "where": lambda a, b: np.where(a > b, 0.5, b),
    "constants": lambda a, b: 0 * 3 + 1 * a + (2 * b + 0) - np.zeros_like(a) / 4 + 3 * a,
    "constants on either side": lambda a, b: (2 - a) / 3 + np.minimum(0.5, b) + 1 / b * (a == 2),
    "float32": lambda a, b: np.nextafter(np.astype(a, np.float32), np.astype(b, np.float32)),
    "table": lambda a, b: namespace_of(a).take(
        np.array([4.0, 4, 5, 6, 7, 7]),
        np.searchsorted(EDGES, np.clip(np.where(a <= a, a, 0), -9, 9)),
        axis=0,
    ),
    "sort": lambda a, b: np.sort(
        np.stack([np.rint(np.where(a <= a, a, 0)), np.ones_like(a), np.where(b <= b, b, 0)], axis=1)
    )[:, 1],
}


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_a_program_computes_what_numpy_does(name):
    # A table of one tree gives each row any two numbers.
    x, y = samples.numbers(600)
    model = samples.grown_forest(x, y, n_estimators=1, bootstrap=False)
    engine, rng = HostEngine(import_model(model).ensemble(), 1), np.random.default_rng(0)
    table = np.where(
        rng.random((600, 2)) < 0.5,
        rng.normal(size=(600, 2)),
        rng.choice([*EDGES, 0.5, 1.5], (600, 2)),
    )
    function, count = FUNCTIONS[name], getattr(FUNCTIONS[name], "nin", 2)

    def of(sums):
        # The square root turns some into NaN, and the division some into infinities.
        return function(*(sums[:, 0] / np.sqrt(sums[:, 1] + 1), sums[:, 1])[:count])

    recorder = RecordingEngine(engine)
    recorder.summarise(x, table, 1)
    program = recorder.plan([of(recorder.sums)])
    expected = of(table[engine.table_rows(x)[0]]).astype(float)
    np.testing.assert_allclose(engine.run(program, x)[0], expected, 1e-14)
    np.testing.assert_allclose(engine.run(program, x[:1])[0], expected[:1], 1e-14)

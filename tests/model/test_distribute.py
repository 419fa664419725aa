import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
from processes import TESTS

import tf_forest_var as tfv
from tf_forest_var.data.rows import Rows
from tf_forest_var.fitting.shard import Shard
from tf_forest_var.keras_layers import distribute

EXAMPLE = Path(__file__).parents[2] / "examples/multi_worker.py"


@pytest.fixture(scope="module", params=[0, 1], ids=["chief dies", "other dies"])
def reports(request, tmp_path_factory):
    """What each worker saw in each scenario, the survivor first."""
    logs = [tmp_path_factory.mktemp("worker") / "log" for _ in range(2)]
    command = [
        sys.executable,
        Path(__file__).with_name("distributed_worker.py"),
        str(request.param),
    ]
    workers, search_path = [], os.pathsep.join([str(TESTS), *sys.path])
    try:
        for env, log in zip(runpy.run_path(EXAMPLE)["local_cluster"](2), logs, strict=True):
            with log.open("w") as file:
                workers.append(
                    subprocess.Popen(
                        command, env=env | {"PYTHONPATH": search_path}, stdout=file, stderr=file
                    )
                )
        for worker in workers:
            worker.wait(timeout=240)
    finally:
        for worker in workers:
            worker.kill()
    seen = [{}, {}]
    for results, log in zip(seen, logs, strict=True):
        print(log.read_text()[-3000:])
        for line in log.read_text().splitlines():
            results.update(json.loads(line) if line.startswith('{"') else {})
    return seen if request.param else seen[::-1]


def assert_is_the_single_process_result(report):
    x, y = samples.numbers()
    expected = samples.adapted(samples.numbers_model(), x, y)(x)["variance"]
    np.testing.assert_allclose(report["variance"], expected, rtol=1e-9)


@pytest.mark.parametrize("scenario", ["uneven", "empty", "distributed dataset", "update"])
def test_every_worker_gets_the_single_process_result(reports, scenario):
    assert [seen[scenario]["error"] for seen in reports] == [None, None]
    assert reports[0][scenario]["variance"] == reports[1][scenario]["variance"]
    assert_is_the_single_process_result(reports[0][scenario])


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("bad batch", "y must be finite"),
        ("same rows", "count them twice"),
        ("another forest", "has another forest"),
        ("two trees", "in one process"),
    ],
)
def test_every_worker_learns_of_a_fault_and_keeps_its_state(reports, scenario, cause):
    for seen in reports:
        assert cause in seen[scenario]["error"]
        assert_is_the_single_process_result(seen[scenario])


def test_the_survivor_of_a_death_raises_and_keeps_its_state(reports):
    assert "Lost another worker" in reports[0]["death"]["error"]
    assert_is_the_single_process_result(reports[0]["death"])


def test_the_example_runs():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = (line.split()[-1] for line in done.stdout.splitlines() if "variance" in line)
    assert first == second and float(first) == pytest.approx(0.81, abs=0.15)


def test_workers_with_the_same_few_distinct_rows_are_not_taken_for_one(monkeypatch):
    context = tfv.LeafVariance([2]).estimator.context

    def message(ones):
        """Whichever of the two rows has the lower hash fills the whole sketch."""
        ids = (np.arange(60_000) < ones).astype(np.int32)[:, None]
        shard = Shard.of(context, Rows(ids, 1.0 * ids, None))
        return {
            "forest": 7,
            "sketch": shard.sketch,
            "record": np.array(shard.record),
            **vars(shard.moments),
        }

    messages = [message(30_000), message(30_100)]
    assert np.array_equal(*(each["sketch"] for each in messages))
    monkeypatch.setattr(distribute, "_exchange", lambda *_: messages)
    assert distribute.combine(None, 7, Shard).record.rows == 120_000
    messages[1] = message(30_000)
    with pytest.raises(ValueError, match="same rows as another"):
        distribute.combine(None, 7, Shard)

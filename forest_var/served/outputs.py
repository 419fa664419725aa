"""Computes a fitted model's outputs, with any engine and in any array library."""

import functools
from collections.abc import Sequence

import numpy as np

from forest_var.arrays import namespace_of
from forest_var.inputs.containers import dense_pieces, is_sparse
from forest_var.inputs.encoding import Encoder
from forest_var.model import jackknife, noise_trees
from forest_var.model.calibration import Calibrated, levels_in
from forest_var.model.curves import Curves
from forest_var.model.fitted import CALIBRATED_KEYS, EXACT_KEYS, FittedModel
from forest_var.served.calibrated import CalibratedRows, Target, rounded_outward
from forest_var.trees.target_transform import to_own_scale
from forest_var.types import Array, Features
from forest_var.walk.engine import FLOAT64, Engine, Reader, Summary


class Outputs:
    def __init__(
        self, model: FittedModel, encoder: Encoder, engine: Engine, read: Reader = np.asarray
    ) -> None:
        self.model, self.encoder, self.engine, self._read = model, encoder, engine, read

    def __call__(
        self, x: Features, keys: Sequence[str] | None, dtype: np.dtype
    ) -> dict[str, Array]:
        """Does only the work that these keys need. None asks for all that are ready."""
        keys = self.model.available(keys)
        if not is_sparse(x):
            return self.of_encoded(self.encoded(x), keys, dtype)
        parts = [self(piece, keys, dtype) for piece in dense_pieces(x, self.engine.schema)]
        concat = namespace_of(parts[0][keys[0]]).concat
        return {key: concat([part[key] for part in parts], axis=0) for key in keys}

    def encoded(self, x: Features) -> Array:
        return self.encoder(x)

    @property
    def calibration(self) -> Calibrated:
        self.model.available(["lower"])
        assert self.model.calibration
        return self.model.calibration

    @functools.cached_property
    def _targets(self) -> list[Target]:
        calibration, transform_of = self.calibration, self.engine.schema.transform_of
        curves, record = self._read(calibration.flat_curves), self._read(calibration.flat_record)
        targets = range(self.model.targets)
        return [Target(Curves.from_flat(curves[k]), transform_of(k), record) for k in targets]

    def _own(self, x: Array) -> Array:
        """The model's columns, without the further ones."""
        return x[:, : self.engine.schema.num_columns] if self.model.further else x

    def _noise(self, x: Array, summary: Summary) -> list[Array]:
        """`[rows, columns]`: those of all runs of noise trees. It is left out if there are none."""
        noise, xp = self.model.noise, namespace_of(x)
        if not noise or not any(runs := self.engine.noise_means(x, noise, self._read)):
            return []
        none = [xp.zeros_like(summary.extra_means[:, :1])] * noise_trees.WIDTH
        parts = (
            [run.mean[:, None], run.within_variance[:, None], run.extra_means] if run else none
            for run in runs
        )
        return [xp.concat([columns for part in parts for columns in part], axis=1)]

    def _sums(self, x: Array, summary: Summary) -> list[Array]:
        return [
            summary.mean,
            summary.between_variance,
            summary.extra_means,
            *self._noise(x, summary),
        ]

    def calibrated_rows(self, x: Features) -> CalibratedRows:
        table, targets = self._read(self.calibration.leaf_table), self.model.targets
        pieces = map(self.encoded, dense_pieces(x, self.engine.schema))
        parts = [self._sums(p, self.engine.summarise(self._own(p), table, targets)) for p in pieces]
        concat = functools.partial(namespace_of(parts[0][0]).concat, axis=0)
        sums = list(map(concat, zip(*parts, strict=True))) if parts[1:] else parts[0]
        return CalibratedRows(self._targets, sums)

    @np.errstate(all="ignore")
    def of_encoded(self, x: Array, keys: tuple[str, ...], dtype: np.dtype) -> dict[str, Array]:
        model, engine, xp, wanted = self.model, self.engine, namespace_of(x), set(keys)
        if not model.trees.has_variances and "variance" in wanted:
            wanted.add("calibrated_variance")
        is_calibrated = bool(wanted & {*CALIBRATED_KEYS, "quantiles", "out_of_range"})
        whole, x = x, self._own(x)
        table = self.calibration.leaf_table if is_calibrated else model.statistics.table
        # The usual case in a graph is then one op, with no cast after it.
        is_final = wanted <= {*EXACT_KEYS} and dtype == np.float32 and not engine.schema.transforms
        results: dict[str, Array] = {}
        if wanted != {"approx_within_variance"}:
            table = self._read(table)
            summary = engine.summarise(x, table, model.targets, dtype if is_final else FLOAT64)
            results.update(zip(EXACT_KEYS, summary, strict=False))
            results["mean"] = to_own_scale(engine.schema.transforms, summary.mean)
        shape = [-1] if model.targets == 1 else [-1, model.targets]
        if model.second_trees and any(key.startswith("approx_") for key in wanted):
            within = xp.reshape(engine.two_tree(x, model.second_trees, self._read), shape)
            results["approx_within_variance"] = within
            if "approx_variance" in wanted:
                results["approx_variance"] = summary.between_variance + xp.maximum(within, 0.0)
        if model.jackknife and "sampling_variance" in wanted:
            variance = self._sampling_variance(x, table, summary, model.jackknife)
            results["sampling_variance"] = xp.reshape(variance, shape)
        if is_calibrated:
            rows = CalibratedRows(self._targets, self._sums(whole, summary))
        if model.noise and "out_of_range" in wanted:
            outside = noise_trees.outside_limits(whole, self._read(model.noise.limits))
            unseen = (columns[:, noise_trees.UNSEEN] for columns in rows.sums[3:])
            results["out_of_range"] = xp.rint(sum(unseen, outside))
        if wanted & {*CALIBRATED_KEYS}:
            served = rows.outputs(dtype)
            results.update(zip(CALIBRATED_KEYS, served, strict=True))
            if not model.trees.has_variances:
                results["variance"] = results["calibrated_variance"]
        if "quantiles" in wanted:
            results["quantiles"] = self._quantiles(rows, dtype)
        return {key: xp.astype(results[key], dtype) for key in keys}

    def _sampling_variance(
        self, x: Array, table: Array, summary: Summary, fitted: jackknife.Jackknife
    ) -> Array:
        engine, targets, matrix = self.engine, self.model.targets, self._read(fitted.matrix)

        def of_block(block: Array) -> list[Array]:
            d = jackknife.centred_predictions(engine.table_rows(block), table, targets)
            return [jackknife.raw_estimate(d, matrix)]

        between = namespace_of(x).reshape(summary.between_variance, [-1, targets])
        (raw,), prior = engine.in_blocks(of_block, x), self._read(fitted.prior)
        return jackknife.sampling_variance(raw, between, prior, engine.num_trees)

    def _quantiles(self, rows: CalibratedRows, dtype: np.dtype) -> Array:
        levels = levels_in(rows.targets[0].record)[2]
        values, shape = rows.at(Target.quantiles, levels), self.model.output_shapes["quantiles"]
        values = namespace_of(values).with_shape(values, [None, *shape])
        outward = 2 * namespace_of(levels).astype(levels >= 0.5, np.float64) - 1
        return rounded_outward(values, outward if len(shape) == 1 else outward[:, None], dtype)

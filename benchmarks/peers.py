"""Other engines, each as a function from rows to the model's mean."""

import pickle
import zlib

import daal4py
import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
import treelite
from forests import cached
from onnxmltools.convert.common.data_types import FloatTensorType


def _name(model):
    """Conversions take longer than the benchmark, so they are kept."""
    if not hasattr(model, "estimators_"):
        return zlib.crc32(pickle.dumps(model))
    return zlib.crc32(b"".join(tree.tree_.threshold.tobytes() for tree in model.estimators_))


def onedal(model, threads):
    def convert():
        return daal4py.mb.convert_model(treelite.sklearn.import_model(model))

    daal4py.daalinit(threads)
    return cached(f"onedal-{_name(model)}", convert).predict


def onnx_runtime(model, threads):
    def convert():
        types = [("X", FloatTensorType([None, model.n_features_in_]))]
        if hasattr(model, "booster_"):
            return onnxmltools.convert_lightgbm(model, initial_types=types).SerializeToString()
        if hasattr(model, "get_booster"):
            return onnxmltools.convert_xgboost(model, initial_types=types).SerializeToString()
        example = np.zeros((1, model.n_features_in_), np.float32)
        return skl2onnx.to_onnx(model, example).SerializeToString()

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(cached(f"onnx-{_name(model)}", convert), settings)
    return lambda x: session.run(None, {"X": x})[0]

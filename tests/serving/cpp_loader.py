"""Runs a SavedModel through TensorFlow's C++ loader, as TF Serving does.

Usage: cpp_loader.py MODEL REQUEST.json SIGNATURE, in a process that imports none of tf_forest_var.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2

Pointer = ctypes.c_void_p


class Output(ctypes.Structure):
    _fields_ = [("operation", Pointer), ("index", ctypes.c_int)]


class Buffer(ctypes.Structure):
    _fields_ = [("data", Pointer), ("length", ctypes.c_size_t), ("free", Pointer)]


library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))


def call(name, *arguments, result=Pointer):
    function = getattr(library, name)
    function.restype = result
    value = function(*arguments)
    return Pointer(value) if result is Pointer else value


def checked(name, *arguments):
    status = call("TF_NewStatus")
    value = call(name, *arguments, status)
    if call("TF_GetCode", status, result=ctypes.c_int):
        raise RuntimeError(call("TF_Message", status, result=ctypes.c_char_p).decode())
    return value


def array_of(kind, values):
    return (kind * len(values))(*values)


def to_tensor(values, dtype):
    is_string = dtype == tf.string
    array = np.array(values, object if is_string else dtype.as_numpy_dtype)
    size = ctypes.c_size_t(array.size * 24 if is_string else array.nbytes)
    shape = array_of(ctypes.c_int64, array.shape)
    tensor = call("TF_AllocateTensor", dtype.as_datatype_enum, shape, array.ndim, size)
    data = call("TF_TensorData", tensor).value
    if not is_string:
        ctypes.memmove(data, array.ctypes.data, array.nbytes)
    for i, text in enumerate(array.flat if is_string else []):
        call("TF_StringInit", cell := Pointer(data + 24 * i))
        call("TF_StringCopy", cell, text.encode(), ctypes.c_size_t(len(text.encode())))
    return tensor


def from_tensor(tensor, dtype):
    size = call("TF_TensorByteSize", Pointer(tensor), result=ctypes.c_size_t)
    data = ctypes.string_at(call("TF_TensorData", Pointer(tensor)), size)
    return np.frombuffer(data, tf.as_dtype(dtype).as_numpy_dtype).tolist()


def unregistered_ops(graph_def):
    listed = call("TF_GetAllOpList", result=ctypes.POINTER(Buffer)).contents
    registry = op_def_pb2.OpList.FromString(ctypes.string_at(listed.data, listed.length))
    functions = graph_def.library.function
    used = {node.op for node in graph_def.node} | {n.op for f in functions for n in f.node_def}
    return sorted(used - {op.name for op in registry.op})


def run(path, request, signature_name):
    saved = saved_model_pb2.SavedModel.FromString(Path(path, "saved_model.pb").read_bytes())
    if unknown := unregistered_ops(saved.meta_graphs[0].graph_def):
        return {"unregistered": unknown}
    graph, options = call("TF_NewGraph"), call("TF_NewSessionOptions")
    tags = array_of(ctypes.c_char_p, [b"serve"])
    session = checked(
        "TF_LoadSessionFromSavedModel", options, None, path.encode(), tags, 1, graph, None
    )

    def ends(infos):
        names = (info.name.split(":") for info in infos.values())
        found = [
            Output(call("TF_GraphOperationByName", graph, op.encode()), int(i)) for op, i in names
        ]
        return array_of(Output, found)

    signature = saved.meta_graphs[0].signature_def[signature_name]
    inputs, outputs = dict(signature.inputs), dict(signature.outputs)
    given = array_of(
        Pointer, [to_tensor(request[k], tf.as_dtype(v.dtype)) for k, v in inputs.items()]
    )
    results = (Pointer * len(outputs))()
    feeds, fetches = (ends(inputs), given, len(inputs)), (ends(outputs), results, len(outputs))
    checked("TF_SessionRun", session, None, *feeds, *fetches, None, 0, None)
    return {k: from_tensor(t, v.dtype) for (k, v), t in zip(outputs.items(), results, strict=True)}


if __name__ == "__main__":
    reply = run(sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), sys.argv[3])
    assert "tf_forest_var" not in sys.modules
    print(json.dumps(reply))

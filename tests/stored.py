"""Opens and reseals the state in a layer's config, so that tests can damage it."""

from forest_var.storage.compression import compress, decompress, from_text, to_text


def arrays_of(config):
    blobs = from_text(config["state"])
    return {name: blob if name == "header" else decompress(blob) for name, blob in blobs.items()}


def with_arrays(config, arrays):
    blobs = {name: array if name == "header" else compress(array) for name, array in arrays.items()}
    return config | {"state": to_text(blobs)}

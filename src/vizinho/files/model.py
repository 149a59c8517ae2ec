"""The container of a saved model: a safetensors file with a format version and a checksum.

The format is specified in docs/model-file.md.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from vizinho.files.atomic import atomic_write
from vizinho.i18n.messages import Message

FORMAT_VERSION = 3

#: A shard's name is a hash of its content, so saving never overwrites a shard of the previous manifest.
SHARD_NAME_PATTERN = re.compile(r"[0-9a-f]{32}\.knn")

_METADATA_KEY = "vizinho"
#: The metadata key occurs within this many bytes of the start of the file.
_SIGNATURE_BYTES = 64
_MAX_REASON_LENGTH = 200
#: The exceptions that a malformed file can cause while it is parsed.
_PARSE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    safetensors.SafetensorError,
)


class ModelFileError(ValueError):
    """Exception raised when a file cannot be loaded as a model.

    The file is not a vizinho model, is truncated or altered, or has a newer format version.

    See Also
    --------
    vizinho.load : Load a saved model.
    """


def write_arrays(
    path: str | os.PathLike[str], record: Mapping[str, Any], arrays: Mapping[str, NDArray]
) -> None:
    """Write the JSON-serializable `record` and the named `arrays` to `path` atomically."""
    # safetensors copies an array's buffer and ignores its strides, so the arrays must be in C order.
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors["record"] = np.frombuffer(json.dumps(record, allow_nan=False).encode(), np.uint8)
    # Use a single key: safetensors writes several keys in random order, and equal models must give equal files.
    metadata = {_METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "sha256": compute_checksum(tensors)})}
    with atomic_write(Path(path).expanduser()) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def read_arrays(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """Return the record and the arrays that `write_arrays` stored at `path`.

    The arrays are copies, so later changes to the file do not affect them.
    """
    name = os.fspath(path)
    expanded_path = Path(path).expanduser()
    _check_signature(expanded_path, name)

    # safe_open validates the offsets and sizes of the tensors.
    with translate_parse_errors(name), safetensors.safe_open(expanded_path, "numpy") as file:
        metadata = json.loads(file.metadata()[_METADATA_KEY])
        version = metadata["version"]
        is_newer_version = version > FORMAT_VERSION
        keys = [] if is_newer_version else file.keys()
        arrays = {key: file.get_tensor(key) for key in keys}
    if is_newer_version:
        raise ModelFileError(
            Message(
                "{path} has format version {file_version}, and this vizinho reads up to {max_version}. "
                "Upgrade vizinho.",
                path=name,
                file_version=version,
                max_version=FORMAT_VERSION,
            )
        )

    with translate_parse_errors(name):
        if version not in range(1, FORMAT_VERSION + 1) or metadata["sha256"] != compute_checksum(arrays):
            raise ValueError(Message("its checksum does not match"))
        record = json.loads(arrays.pop("record").tobytes())
    return record, arrays


def _check_signature(path: Path, name: str) -> None:
    with path.open("rb") as file:
        prefix = file.read(_SIGNATURE_BYTES)
    if f'"{_METADATA_KEY}":'.encode() not in prefix:
        raise ModelFileError(
            Message(
                "{path} is not a vizinho model. Make one with save, or with vizinho fit --model.", path=name
            )
        )


def get_shard_directory(manifest_path: str | os.PathLike[str]) -> Path:
    """Return the directory that holds the shards of the manifest at `manifest_path`.

    The directory is derived from the manifest's name, so a copy of a manifest never depends on shards that
    saving over the original would remove.
    """
    return Path(f"{Path(manifest_path).expanduser().resolve()}.shards")


def remove_shards(manifest_path: str | os.PathLike[str], names_to_keep: Collection[str] = ()) -> None:
    """Remove the manifest's shards except `names_to_keep`, and the shard directory if it is then empty."""
    directory = get_shard_directory(manifest_path)
    if not directory.is_dir():
        return
    for path in directory.iterdir():
        if SHARD_NAME_PATTERN.fullmatch(path.name) and path.name not in names_to_keep:
            path.unlink()
    if not any(directory.iterdir()):
        directory.rmdir()


def compute_checksum(arrays: Mapping[str, NDArray]) -> str:
    """Return the SHA-256 hex digest of the name, dtype, shape and bytes of each array, in order of name."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


@contextmanager
def translate_parse_errors(path: str) -> Iterator[None]:
    """Re-raise any exception that a malformed record or array causes as a `ModelFileError` about `path`."""
    try:
        yield
    except _PARSE_ERRORS as error:
        raise ModelFileError(
            Message(
                "{path} is truncated or altered ({reason}). Get a new copy, or fit the model again.",
                path=path,
                reason=str(error)[:_MAX_REASON_LENGTH],
            )
        ) from None

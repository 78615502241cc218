"""Tensors from files: `file:logits.safetensors#key` in a spec, with a digest of the contents added in a case."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from bakeoff.harness.common import DType, InvalidArgument, located, unknown

PREFIX = "file:"

_WORD = re.compile(r"(.+?\.(?:safetensors|npy))(?:#(.+?))?(?:@([0-9a-f]{12}))?", re.IGNORECASE)
_SAFETENSORS_DTYPES = {
    "I8": "int8",
    "U8": "uint8",
    "I16": "int16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}


def is_file(word: object) -> bool:
    return isinstance(word, str) and word.strip().lower().startswith(PREFIX)


@dataclass(frozen=True)
class TensorFile:
    path: Path
    key: str  # empty for a .npy file
    shape: tuple[int, ...]
    dtype: DType
    digest: str

    @classmethod
    def find(cls, word: str, tensor: str, folder: Path | None = None) -> "TensorFile":
        """Without a key, the file's only tensor is taken, or else the one that has the input's name."""
        match = _WORD.fullmatch(word.strip()[len(PREFIX) :].strip())
        if match is None:
            raise InvalidArgument(f"{word!r} must name a .safetensors or a .npy file")
        path = ((folder or Path()) / Path(match[1]).expanduser()).resolve()
        with located(path):
            if not path.is_file():
                raise InvalidArgument("no such file")
            digest, tensors = _contents(path, path.stat().st_mtime_ns, path.stat().st_size)
            if match[3] and match[3] != digest:
                raise InvalidArgument("has changed since this case was made from it")
            key = match[2] or (next(iter(tensors)) if len(tensors) == 1 else tensor)
            if key not in tensors:
                raise unknown("tensor (name it as in file:data.safetensors#logits)", key, tensors)
            shape, dtype = tensors[key]
            shape = (*shape[:-1], shape[-1] // 2) if dtype == "F4" else shape  # the file counts values, and torch bytes
            return cls(path, key, shape, DType.parse(_SAFETENSORS_DTYPES.get(dtype, dtype)), digest)

    def __str__(self) -> str:
        return f"{PREFIX}{self.path}{'#' * bool(self.key)}{self.key}@{self.digest}"


@lru_cache(maxsize=64)
def _contents(path: Path, *version: int) -> tuple[str, dict[str, tuple[tuple[int, ...], str]]]:
    """The file's digest, and each tensor's shape and dtype. `version` only keys the cache."""
    import numpy as np
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r")
            tensors = {"": (array.shape, array.dtype.name)}
        else:
            with safe_open(path, "numpy") as file:
                slices = {key: file.get_slice(key) for key in file.offset_keys()}
                tensors = {key: (tuple(part.get_shape()), part.get_dtype()) for key, part in slices.items()}
        with path.open("rb") as data:
            return hashlib.file_digest(data, "sha256").hexdigest()[:12], tensors
    except (OSError, ValueError, EOFError, SafetensorError) as error:
        raise InvalidArgument(f"cannot be read: {error}") from None

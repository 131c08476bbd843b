"""The element types that blobnet stores, and Caffe2's codes for them."""

import functools
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Tensor: TypeAlias = np.ndarray[tuple[int, ...], DType]

# A string tensor is an object array of `bytes`.
STRING: DType = np.dtype(object)

CAFFE2_CODES: dict[DType, int] = {
    np.dtype(np.float32): 1,
    np.dtype(np.int32): 2,
    STRING: 4,
    np.dtype(np.bool_): 5,
    np.dtype(np.uint8): 6,
    np.dtype(np.int8): 7,
    np.dtype(np.uint16): 8,
    np.dtype(np.int16): 9,
    np.dtype(np.int64): 10,
    np.dtype(np.float16): 12,
    np.dtype(np.float64): 13,
}
BY_CAFFE2_CODE = {code: dtype for dtype, code in CAFFE2_CODES.items()} | {3: np.dtype(np.uint8)}

_IN_NUMPY = {dtype.name for dtype in CAFFE2_CODES} | {"uint32", "uint64", "complex64", "complex128"}
IN_ML_DTYPES = {
    "bfloat16",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "int2",
    "int4",
    "uint2",
    "uint4",
}


@functools.lru_cache(maxsize=64)
def named(name: str) -> DType | None:
    """Give the stored type of this name, or None if there is none."""
    if name in IN_ML_DTYPES:
        import ml_dtypes

        extended: DType = np.dtype(getattr(ml_dtypes, name))
        return extended
    return np.dtype(name) if name in _IN_NUMPY else None


@functools.lru_cache(maxsize=256)
def stored_as(dtype: DType) -> DType | None:
    """Give the type that holds the values of `dtype` in a blob, or None if none does."""
    return STRING if dtype.kind in "SUT" else named(dtype.name)


@functools.lru_cache(maxsize=256)
def name_of(dtype: DType) -> str:
    """NumPy works `dtype.name` out anew each time, which takes microseconds."""
    return dtype.name


def as_strings(array: Tensor) -> Tensor:
    """Copy an array of `str` or `bytes` into a string tensor."""
    strings = np.empty(array.size, STRING)
    strings[:] = [as_bytes(item) for item in array.ravel().tolist()]
    return strings.reshape(array.shape)


def as_bytes(text: object) -> bytes:
    if isinstance(text, str):
        return text.encode("utf-8", "surrogatepass")
    if isinstance(text, bytes):
        return bytes(text)
    raise TypeError(f"an object array may hold only str and bytes, not {type(text).__name__}")


def describe(value: object) -> str:
    """Give a value's type and shape for a message, such as `float32[2, 3]`."""
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    return describe_tensor(value.dtype, value.shape)


def describe_tensor(dtype: DType, shape: tuple[int, ...]) -> str:
    return f"{'string' if dtype == STRING else dtype.name}{list(shape)}"

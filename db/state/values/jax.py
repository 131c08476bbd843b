"""JAX's scalar types, such as `jax.numpy.bfloat16`. Its dtypes are NumPy's."""

import functools

import jax

from blobnet.db.state.kinds import class_kind


@functools.cache
def _scalar_types() -> dict[str, type]:
    classes = (x for x in vars(jax.numpy).values() if isinstance(x, type))
    return {cls.__name__: cls for cls in classes if type(cls) is type(jax.numpy.float32)}


KINDS = (class_kind("jax.type", _scalar_types),)

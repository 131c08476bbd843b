"""Bounds the memory and the time that reading a file's pickles can take."""

from blobnet.base.errors import Error

_BASE_ALLOWANCE, _ALLOWANCE_PER_BYTE = 1 << 26, 4
# A place on the stack, and then one in a container or the memo.
PER_INSTRUCTION = 24
PER_ENTRY = 160


class Allowance:
    """The memory that a file's pickles may make us take, which bounds the time as well."""

    def __init__(self, location: str, size: int) -> None:
        self._location = location
        self._most = self._left = _BASE_ALLOWANCE + _ALLOWANCE_PER_BYTE * size
        self._left_for_arrays = size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise self.refusal(f"it would take over {self._most >> 20} MiB of memory")

    def spend_on_array(self, size: int) -> None:
        """A pickle can refer to the same bytes again and again, and each array copies them."""
        self._left_for_arrays -= size
        if self._left_for_arrays < 0:
            raise self.refusal("its arrays are larger than the file")
        self.spend(size)

    def refusal(self, cause: str) -> Error:
        return Error(
            f"Cannot load {self._location}: its pickle is past blobnet's limits, since {cause}. "
            "If you trust it, load it with the library that wrote it, and save only its arrays."
        )

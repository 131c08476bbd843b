"""Parameters' names, apart from what wrappers such as `torch.compile` and DDP add to them."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

_WRAPPERS = re.compile(
    r"(?<![^./])(?:_orig_mod|module|_(?:checkpoint|fsdp)_wrapped_module)(?:\.|$)"
)


def bare(name: Any) -> Any:
    return _WRAPPERS.sub("", name).removesuffix(".") if isinstance(name, str) else name


def respelled(saved: Collection[Any], live: Collection[Any]) -> dict[Any, Any]:
    """Give the live spelling of each saved name that differs from just one by wrappers alone."""
    strangers = [name for name in saved if name not in live]
    unmatched = [name for name in live if name not in saved] if strangers else []
    counts = Counter(map(bare, (*strangers, *unmatched)))
    homes = {bare(name): name for name in unmatched if counts[bare(name)] == 2}
    return {name: homes[bare(name)] for name in strangers if bare(name) in homes}

"""A plugin that makes Lightning save and load its checkpoints with blobnet.

It works with `Trainer` and `Fabric`, in both the `lightning` and `pytorch_lightning` packages.
"""

import functools
from collections.abc import Mapping
from typing import Any

from blobnet._lightning import BASE, callers, contents, files, packages, resumption
from blobnet.db import locations
from blobnet.db.locations import Location
from blobnet.db.storage.files import options_for, save

__all__ = ["CheckpointIO"]


class CheckpointIO(BASE):  # type: ignore[misc]
    """A Lightning plugin that saves checkpoints atomically, and verifies every byte it loads.

    A Trainer's checkpoint also stores the random state, from which a resumed `fit` continues.
    `ModelCheckpoint` still decides what is saved and kept. Each `.ckpt` file can be read by
    `blobnet.load`.

    Args:
        compress: Compress the tensors losslessly.

    Example:
        ```py
        import lightning
        from blobnet.lightning import CheckpointIO

        trainer = lightning.Trainer(plugins=[CheckpointIO()])
        ```
    """

    def __init__(self, *, compress: bool = False) -> None:
        packages.enrol(CheckpointIO)
        self._compress = options_for(compress).compress
        self._warned: set[str] = set()

    def save_checkpoint(
        self,
        checkpoint: dict[str, Any],
        path: Location,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Save a checkpoint, creating its folder if needed. On any failure, the old file stays.

        A hyperparameter that cannot be stored is left out, with a warning.

        Args:
            checkpoint: The dict that Lightning has assembled.
            path: The file to write.
            storage_options: May set `compress` for this save.

        Raises:
            TypeError: `storage_options` has any other key.
            blobnet.Error: Something else in the checkpoint cannot be stored.
        """
        location, options = locations.checked(path), storage_options or {}
        if not isinstance(options, Mapping) or options.keys() - {"compress"}:
            raise TypeError(
                f"Cannot save to {location}: the one storage option is 'compress'. An object "
                "store takes its settings from the environment, as in AWS_ENDPOINT_URL."
            )
        callers.refuse_sharding_strategy()
        state = contents.storable(resumption.with_random_state(checkpoint), location, self._warned)
        files.make_room(location)
        with contents.advising(state):
            save(location, state, "minidb", compress=options.get("compress", self._compress))

    def load_checkpoint(
        self, path: Location, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Return the dict in a checkpoint that this plugin or Lightning's own has saved.

        Args:
            path: The checkpoint's file.
            map_location: Where the tensors go, as for `torch.load`. By default, to the CPU.
            weights_only: Has no effect, since no code in a file is ever run.

        Raises:
            FileNotFoundError: There is no such checkpoint.
            blobnet.CorruptDBError: It is damaged. The message names an intact one, if there is any.
        """
        location = locations.checked(path)
        callers.wait_for_saves()
        with files.naming_another(location):
            checkpoint = contents.loaded(location, callers.live_state())
        resumption.arrange(checkpoint)
        mapped: dict[str, Any] = contents.on_device(checkpoint, map_location)
        return mapped

    def remove_checkpoint(self, path: Location) -> None:
        """Remove the checkpoint at `path`, if any, once all earlier saves have succeeded."""
        callers.after_saves(functools.partial(files.remove, locations.checked(path)))

    def __bool__(self) -> bool:
        # A Trainer asks this as it hands the plugin to its strategy. It makes no other call
        # before the first save, and none at all if the strategy writes its own shards.
        callers.refuse_sharding_strategy()
        return True

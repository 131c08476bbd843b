"""The `Trainer` of Hugging Face's transformers, with checkpoints that can be trusted."""

from blobnet.transformers import _releases

_releases.require_a_tested_one()

from blobnet.transformers._trainer import Trainer  # noqa: E402

__all__ = ["Trainer"]

"""A drop-in replacement for Hugging Face's `Trainer`, with atomic and verified checkpoints.

Importing it raises an error if the installed release of transformers is not a tested one.
"""

from blobnet.transformers import _releases

_releases.require_a_tested_one()

from blobnet.transformers._trainer import Trainer  # noqa: E402

__all__ = ["Trainer"]

"""`blobnet.train`, which starts a net's training or resumes it, and `blobnet.data_parallel`."""

from blobnet._training.loop import train
from blobnet._training.parallel import data_parallel

__all__ = ["data_parallel", "train"]

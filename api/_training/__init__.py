"""`blobnet.train`: starts a net's training, or resumes it."""

from blobnet._training.loop import train

__all__ = ["train"]

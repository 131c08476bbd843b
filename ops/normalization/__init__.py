"""Normalisation: over the batch, over a layer, and over neighbouring channels."""

"""Normalisation: over the batch, a layer, groups of channels or neighbouring channels."""

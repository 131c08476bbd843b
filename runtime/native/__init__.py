"""Runs many kernel launches in one call, on several threads, with no Python in between.

The kernels, and how their work is split, are the same as from Python; so are the results.
Importing anything here imports numba.
"""

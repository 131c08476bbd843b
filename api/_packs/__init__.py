"""MegEngine Lite's packs: a model and its settings in one file."""

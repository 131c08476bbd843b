"""Readers of other formats, each of which `db/foreign/table.py` names.

Each has a function `read(path, held)`, which gives an inventory. If the format can be written, it
also has `refusal(name, item)` and `write(inventory, file)`.
"""

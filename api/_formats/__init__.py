"""Readers of other formats, each of which `db/foreign/table.py` names.

Each has `read(path, held)`, which gives an `Inventory` of the file's tensors, as yet unread. What
it opens goes on `held`, an `ExitStack`. `raw.item` serves a tensor that is stored as plain bytes,
in a file that a `MiniReader` has open. What does not parse must raise `errors.damage(...)`.

A format that the table calls `is_written` also has `write(inventory, file)`, and
`refusal(name, item)`, which gives the reason why it cannot hold an item, or None.
"""

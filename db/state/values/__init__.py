"""The kinds of everyday value, by library. A new kind is one entry of a `KINDS` table."""

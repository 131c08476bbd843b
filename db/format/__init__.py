"""The pieces of the stored format that drivers must know as well as records."""

"""Finding what is left of a damaged db, for `blobnet verify`."""

"""`open`, `load` and `verify`, for whatever is at a location: a db, a run or another format."""

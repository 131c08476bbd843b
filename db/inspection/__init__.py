"""Looking into a db one blob at a time, even a damaged one: what tools need, and loads do not."""

"""Storage: drivers, records, nested state and checkpoint runs."""

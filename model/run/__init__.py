"""Plans the checks, runs them and judges their results against the catalogue."""

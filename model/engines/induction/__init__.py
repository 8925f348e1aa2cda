"""The parts of `--engine induct`. Only `obligations.py` has to be right for a proof to be."""

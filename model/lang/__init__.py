"""The spec language: its words, its state, its loader and its meaning in CPython."""

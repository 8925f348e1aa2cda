"""Code for numba. Importing it takes longer than most searches, so a warm search does without."""

"""The gate of `promote=if_better`. It compares a new model with the champion, which serves now."""

"""Admission control: accept work according to its cost in time and memory, and refuse the rest."""

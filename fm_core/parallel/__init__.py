"""Run training work on threads or on a Dask cluster, within a memory budget."""

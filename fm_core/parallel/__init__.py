"""Where training work runs, and how much memory it may use: threads, or a Dask cluster."""

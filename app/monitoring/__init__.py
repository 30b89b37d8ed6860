"""Prometheus metrics. `metrics` counts, and `exposition` formats the counts for a scrape."""

"""Scoring, from a request's body to its answer.

`dispatcher` decides where a request runs, using the queues in `admission`. `parsing` and `schemas`
read the body, `model_cache` supplies the version, `row_schema` validates the rows, and `scorer`
calls the engine.
"""

"""An optional fast path for POST /predict. All code that bypasses FastAPI or Pydantic is here.

For one row, routing and validation cost many times more than scoring. Three pieces avoid them:

- `predictor` scores plain bodies straight from their bytes, without Pydantic.
- `middleware` is the entry point. It answers /predict without FastAPI's routing.
- `protocol` answers small requests below ASGI, several at a time. Only `fm serve` uses it.

Each piece gives the same answer as the route in `app.api.routes.scoring`, or else passes the
request on. `Application(use_fast_path=False)` never imports this package.
"""

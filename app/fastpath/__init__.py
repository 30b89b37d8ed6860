"""An optional fast path for scoring. All code that bypasses FastAPI or Pydantic is here.

For one row, routing and validation cost many times more than scoring. Three pieces avoid them:

- `predictor` scores /predict bodies straight from their bytes, without Pydantic.
- `middleware` is the entry point. It calls the scoring routes without FastAPI's routing.
- `protocol` answers small /predict requests below ASGI, several at a time. Only `fm serve`
  uses it. `heads` says which requests it takes.

Each piece gives the same answer as the ordinary route, or else passes the request on.
`Application(use_fast_path=False)` never imports this package.
"""

"""The NumPy FM behind FastAPI, written as the tutorials write it."""

import json
import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException
from numpy_fm import NumpyFM
from pydantic import BaseModel

SETTINGS = json.loads(sys.argv[1])
model = NumpyFM(Path(SETTINGS["model"]))
app = FastAPI()


class Request(BaseModel):
    features: dict[str, str] = {}
    instances: list[dict[str, str]] = []


class Response(BaseModel):
    predictions: list[float]


@app.post("/predict")
def predict(request: Request) -> Response:
    try:
        return Response(predictions=model.predict(request.instances or [request.features]))
    except KeyError as error:
        raise HTTPException(422, f"Unknown field or value: {error}") from None


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(SETTINGS["port"]), access_log=False)

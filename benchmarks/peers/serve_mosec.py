"""The NumPy FM behind mosec, with msgspec for JSON, and dynamic batching if `batch` is over 1."""

import json
import os
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

SETTINGS = json.loads(sys.argv[1])
# mosec reads these when it is imported.
os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=SETTINGS["port"], MOSEC_LOG_LEVEL="error")

from mosec import Server, Worker  # noqa: E402
from numpy_fm import FallbackFM, NumpyFM  # noqa: E402


class Request(msgspec.Struct):
    features: dict[str, str] = {}
    instances: list[dict[str, str]] = []


class UntidyRequest(msgspec.Struct):
    features: dict[str, Any] = {}
    instances: list[dict[str, Any]] = []


class ScoringWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        folder, kinds = Path(SETTINGS["model"]), SETTINGS.get("kinds")
        self.model = FallbackFM(folder, **kinds) if kinds else NumpyFM(folder)
        self.decoder = msgspec.json.Decoder(UntidyRequest if kinds else Request)

    def deserialize(self, data: bytes) -> list[dict[str, str]]:
        request = self.decoder.decode(data)
        return request.instances or [request.features]

    def forward(self, data: list) -> Any:
        if self.max_batch_size == 1:
            return self.model.predict(data)
        predictions = iter(self.model.predict([row for rows in data for row in rows]))
        return [list(islice(predictions, len(rows))) for rows in data]

    def serialize(self, data: list[float]) -> bytes:
        return msgspec.json.encode({"predictions": data})


if __name__ == "__main__":
    server = Server()
    server.append_worker(
        ScoringWorker, max_batch_size=SETTINGS["batch"], max_wait_time=1, route="/predict"
    )
    server.run()

"""A program that uses the package `generated`, which openapi-python-client wrote."""

import importlib
import json
import pkgutil
import sys
import time
from pathlib import Path

import generated
from generated import models
from generated.api.scoring import predict_predict_post as predict
from generated.api.training import get_job_jobs_job_id_get as get_job
from generated.api.training import train_train_post as train
from generated.types import File

for module in pkgutil.walk_packages(generated.__path__, "generated."):
    importlib.import_module(module.name)

given = json.load(sys.stdin)
client = generated.AuthenticatedClient(given["url"], token=given["key"])


def trained(body):
    job_id = train.sync(client=client, body=body).job_id
    while (job := get_job.sync(job_id, client=client)).status in ("queued", "running"):
        time.sleep(0.05)
    assert job.status == "succeeded", job.error
    return job.model, job.version


options = given["options"] | {"name": "shop"}
rows = [models.TrainRequestRowsType0Item.from_dict(row) for row in given["rows"]]
with Path("rows.csv").open("rb") as file:
    bodies = [
        models.TrainRequest.from_dict(options | {"rows": given["rows"]}),
        models.TrainTrainPostFilesBody(
            File(file, "rows.csv"), models.TrainOptions.from_dict(options)
        ),
        # No default of the client's may rename the model, or override what it inherits.
        models.TrainRequest(base="shop", rows=rows),
    ]
    versions = [trained(body) for body in bodies]
request = models.PredictRequest.from_dict({"model": "shop", "features": given["row"]})
answer = predict.sync(client=client, body=request)
print(json.dumps({"versions": versions, "prediction": answer.prediction}))

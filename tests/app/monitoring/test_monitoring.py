"""Metrics, and what the log says about requests."""

import json

from prometheus_client.parser import text_string_to_metric_families
from service_kit import ROW, predict, refused, upload

from app.serving.scorer import Scorer


def test_metrics_count_requests_rows_cells_predictions_jobs_and_versions(shop):
    shop.post("/predict", json={"instances": [ROW] * 3})
    predict(shop, features=ROW | {"cut": "wide"}, unknown="fallback")
    shop.post("/predict", json={"features": ROW | {"colour": "pink"}})
    shop.post("/predict", json={"features": ROW | {"made-up": 1}})
    shop.get("/made-up")
    text = shop.get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (
        samples.items()
        >= {
            ("fm_requests_total", "POST", "/predict", "200"): 2,
            ("fm_requests_total", "POST", "/predict", "422"): 2,
            ("fm_request_seconds_count", "/predict"): 4,
            ("fm_rows_total", "default"): 4,
            ("fm_unknown_values_total", "cut", "default"): 1,
            ("fm_rejected_values_total", "colour", "default"): 1,
            ("fm_predictions_bucket", "0.0", "default"): 0,
            ("fm_predictions_bucket", "1.0", "default"): 4,
            ("fm_jobs", "queued"): 0,
            ("fm_serving_version", "default"): 1,
        }.items()
    )
    assert "made-up" not in text


def test_prediction_histogram_counts_and_sums_negative_values(client):
    text = b"bias: 0\ni_0: 0\ni_1: 1\n"
    client.post("/models/default/import", **upload(text, task="regression", normalised=False))
    for value in (-50, -2, 7):
        assert predict(client, features={"1": value})["prediction"] == value
    families = text_string_to_metric_families(client.get("/metrics").text)
    [histogram] = [family for family in families if family.name == "fm_predictions"]
    samples = {(sample.name, sample.labels.get("le")): sample.value for sample in histogram.samples}
    assert histogram.type == "histogram" and len(samples) == len(histogram.samples)
    assert (samples["fm_predictions_count", None], samples["fm_predictions_sum", None]) == (3, -45)
    buckets = [samples["fm_predictions_bucket", le] for le in ("-100.0", "-10.0", "0.0", "+Inf")]
    assert buckets == [0, 1, 2, 3]


def test_logs_carry_the_request_id_and_no_values_or_keys(shop, capsys, monkeypatch):
    def fail(scorer, request):
        raise KeyError(request.features["colour"])

    request = {"features": ROW | {"colour": "private"}}
    headers = {"X-Request-ID": "trace-1", "Authorization": "Bearer private"}
    assert (
        refused(shop.post("/predict", json=request, headers=headers), 422)["request_id"]
        == "trace-1"
    )
    shop.get("/jobs/private?key=private", headers={"X-Request-ID": 'private"'})
    monkeypatch.setattr(Scorer, "predict", fail)
    failure = refused(shop.post("/predict", json=request), 500, "internal_error")
    shop.app.close()
    written = capsys.readouterr().err
    assert "private" not in written
    lines = list(map(json.loads, written.splitlines()))
    events = {(line["event"], line.get("request_id")) for line in lines}
    assert {("request", "trace-1"), ("fault", failure["request_id"])} <= events

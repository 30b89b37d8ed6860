"""Format the totals in Prometheus's text format. This is imported at the first scrape."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from app.monitoring.metrics import COUNTERS, GAUGES, HISTOGRAMS, SUM, Totals


class TotalsCollector:
    """A custom collector for prometheus_client, over a snapshot of the totals."""

    def __init__(self, totals: Totals) -> None:
        self._samples: dict[str, Totals] = defaultdict(dict)
        for (name, *labels), value in sorted(totals.items(), key=str):
            self._samples[name][tuple(labels)] = value

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for family_class, metrics in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
            for name, (description, *label_names) in metrics.items():
                family = family_class(name, description, labels=label_names)
                for labels, value in self._samples[name].items():
                    family.add_metric(list(map(str, labels)), value)
                yield family
        yield from map(self._histogram, HISTOGRAMS)

    def _histogram(self, name: str) -> Metric:
        """Build a histogram, adding its `_count` and `_sum` samples by hand.

        The library omits those where a bound is negative, as OpenMetrics asks. But in the
        Prometheus text format, every histogram has them.
        """
        description, label_name, bounds = HISTOGRAMS[name]
        family = HistogramMetricFamily(name, description, labels=[label_name])
        samples, edges = self._samples[name], [*map(str, map(float, bounds)), "+Inf"]
        for label in dict.fromkeys(label for label, _ in samples):
            counts = accumulate(samples.get((label, bucket), 0) for bucket in range(len(edges)))
            buckets = list(zip(edges, counts, strict=True))
            family.add_metric([label], buckets, None)
            family.add_sample(f"{name}_count", {label_name: label}, buckets[-1][1])
            family.add_sample(f"{name}_sum", {label_name: label}, samples.get((label, SUM), 0))
        return family

"""Reads a worker's metrics, over HTTP or directly."""

from collections import Counter
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from stream_alp_connectors.worker.metrics import PREFIX

_open_url = build_opener(ProxyHandler({})).open


def fetch_path(port, path):
    """Return the status code and the body."""
    try:
        with _open_url(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def scrape_metrics(port):
    """Return values by name, or by name and label values. Names lack the `stream_alp_` prefix."""
    status, text = fetch_path(port, "/metrics")
    assert status == 200, text
    return _index_samples(text_string_to_metric_families(text))


def select_series(series, name):
    """Return the values of the labeled metric `name`, by label value."""
    return {key[1]: value for key, value in series.items() if key[0] == name}


def read_samples(context, name):
    """Return the nonzero values of the labeled metric `name`, from a worker in this process."""
    return +Counter(select_series(_index_samples(context.metrics.registry.collect()), name))


def _index_samples(families):
    series = {}
    for family in families:
        for sample in family.samples:
            name = sample.name.removeprefix(PREFIX)
            key = (name, *sample.labels.values()) if sample.labels else name
            assert key not in series
            series[key] = sample.value
    return series

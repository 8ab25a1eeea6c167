"""The latency histogram."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unshade.runtime.statistics import LatencyHistogram


@given(st.lists(st.floats(1e-4, 10), min_size=1, max_size=200))
def test_percentiles_are_within_one_per_cent(durations):
    latencies = LatencyHistogram()
    for duration in durations:
        latencies.add(duration)
    for name, value in latencies.get_percentiles().items():
        assert value == pytest.approx(1000 * np.percentile(durations, int(name[1:]), method="inverted_cdf"), rel=0.011)

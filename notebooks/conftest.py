import os
from tempfile import TemporaryDirectory

# The lessons must neither find nor touch the answers and the runs of whoever tests them.
WORK = TemporaryDirectory()
os.environ["LIDARKD_WORK"] = WORK.name


def pytest_collectstart(collector):
    # Only a figure's still form is stored. Its caption is compared.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("application/vnd.plotly.v1+json", "application/javascript")

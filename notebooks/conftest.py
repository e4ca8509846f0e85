def pytest_collectstart(collector):
    # The last bit of a plotted float differs between CPUs. Each figure's caption is still compared.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("application/vnd.plotly.v1+json",)

"""Interactive plotly scenes and still matplotlib figures."""

"""Clicking on photographs in JupyterLab, while the camera teacher shows what it has learnt."""

"""A simulated street, seen by a 64-beam LiDAR and a camera. It needs no download."""

from lidarkd_edu.data.simulator.folder import sample_folder, simulate
from lidarkd_edu.data.simulator.scan import SimulatedScan, simulate_scan

__all__ = ["SimulatedScan", "sample_folder", "simulate", "simulate_scan"]

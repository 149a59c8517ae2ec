"""Splitters, dependence detection, the candidate search and calibration."""

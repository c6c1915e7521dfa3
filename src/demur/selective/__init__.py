"""Answering or declining: scores, calibration, promises and decisions."""

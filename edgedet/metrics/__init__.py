"""Scores of detections against labels or against other detections."""

"""Detecting in many files, and writing the results."""

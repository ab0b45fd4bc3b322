"""Latency and frame rate on this machine."""

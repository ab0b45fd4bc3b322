"""Checking that a machine is fit to fly."""

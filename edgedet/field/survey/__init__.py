"""Counts, densities and maps from a flight's photos or an orthomosaic."""

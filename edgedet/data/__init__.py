"""Labelled photos: readers, splits and rendered scenes."""

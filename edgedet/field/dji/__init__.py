"""Poses from what DJI drones record: photo tags and video subtitles."""

"""From a frame to boxes, without torch."""

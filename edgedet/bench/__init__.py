"""Speed, power and accuracy on this machine."""

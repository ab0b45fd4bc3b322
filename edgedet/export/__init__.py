"""From weights to a bundle that has passed the parity gate."""

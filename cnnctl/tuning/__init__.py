"""The search for better settings inside the training split."""

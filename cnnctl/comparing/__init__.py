"""The `compare` command: which samples two runs both held out, and the paired test on them."""

"""The native back end, whose C code is in `engine/` (the run loop), `kernels/` and `variants/`."""

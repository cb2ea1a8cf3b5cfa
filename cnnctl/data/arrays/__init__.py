"""Arrays in .npy, .npz and idx files, and time series in .ts files."""

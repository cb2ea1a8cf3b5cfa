"""Arrays in .npy, .npz and idx files."""

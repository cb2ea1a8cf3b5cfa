"""What each task shows of a model, in report.html and in the terminal."""

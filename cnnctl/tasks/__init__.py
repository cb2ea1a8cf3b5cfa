"""A module for each task."""

from typing import Any

DISTANCES = ("mean_squared_error", "squared_error", "huber")
LOSSES: Any = {
    "classification": ("cross_entropy", "squared_error", "mean_squared_error"),
    "multilabel": ("binary_cross_entropy", "squared_error", "mean_squared_error"),
    "regression": DISTANCES,
    "autoencoder": DISTANCES,
}
OUTPUTS: Any = {
    "classification": ("label", "softmax"),
    "multilabel": ("values", "sigmoid"),
    "regression": ("values", None),
    "autoencoder": ("input", None),
}

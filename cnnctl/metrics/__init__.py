"""Scoring a model on labelled data: metrics, intervals, baselines and paired tests."""

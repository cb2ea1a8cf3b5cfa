"""Pretrained backbones: their weights, laid out as ordinary layers."""

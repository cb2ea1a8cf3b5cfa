"""Builds pretrained backbones from ordinary layers, and loads their weights."""

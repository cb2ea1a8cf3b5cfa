"""The layers. A new one needs a class in this folder and a line in `blocks.AnyLayer`."""

"""Masks, which give a class to each pixel of a picture.

`layouts` finds them, `pairing` gives each picture its mask, `survey` learns how the masks mark
their classes, `reading` turns a mask into class indices, and `writing` does the reverse.
"""

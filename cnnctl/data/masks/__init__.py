"""Masks, which give a class to each pixel of a picture.

`assembly` makes each picture's mask from its mask pictures or annotation files, whose readers are
in `formats`. `survey` learns which values mean which class, `reading` turns a mask into class
indices, and `writing` does the reverse.
"""

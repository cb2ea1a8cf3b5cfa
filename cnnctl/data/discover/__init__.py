"""Discovery: finding out how a folder of pictures is arranged, and what each file is for.

A `Layout` recognises one arrangement, such as a folder per class. It turns a `Listing` (the names
of all files) into a `Manifest` (rows that give each picture's label, mask and split).
"""

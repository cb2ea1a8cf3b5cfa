"""Masks, which give a class to each pixel of a picture.

sources = layouts.find_layout(folder, reporter)           # or pairing.MaskSource(...)
pairs = pairing.pair_masks(sources["train"], reporter)    # a mask for each picture
coding = survey.survey_masks(pairs.masks, void, reporter) # what a model file stores
classes = reading.read_mask(pairs.masks[0], coding)       # uint8, with VOID for void
writing.write_mask_bands(path, size, bands, coding)       # in the user's own values
"""

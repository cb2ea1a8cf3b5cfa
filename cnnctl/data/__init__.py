"""Reading a user's files into samples and targets.

`loading` serves training, `held_out` evaluation and `stream` prediction. All three read through
`arrays`, `images` and `tables`, so new data is treated exactly as the training data was.
"""

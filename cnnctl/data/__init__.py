"""From a user's files to batches for the engine.

`loading` serves training, `held_out` evaluation and `stream` prediction. All three read through
`arrays`, `images` and `tables`, so new data is treated exactly as the training data was.
"""

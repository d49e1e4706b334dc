"""Whether two histories are one training. The reader asks it of files, and the replay of a tracker's runs.

`match` is the way in: it takes two `Side`s, gathers the `evidence`, and finds the first of the `rules` that applies.
`index` finds the few candidates that are worth matching.
"""

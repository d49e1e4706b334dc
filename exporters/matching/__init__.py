"""Whether two histories are one training. The reader asks it of files, and the replay of a tracker's runs.

`index` finds the few candidates, `compare` says how two histories agree, and `rules` turns that into a verdict.
"""

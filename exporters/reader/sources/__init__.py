"""Where the files are: locations, discovery, and the parse cache."""

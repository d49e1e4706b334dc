"""Where the files are: locations, their connections and failures, and the parse cache."""

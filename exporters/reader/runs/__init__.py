"""From parsed files to runs."""

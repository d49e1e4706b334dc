"""Many runs to many trackers."""

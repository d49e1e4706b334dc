"""What `--ci` reads from a CI job, and what it tells the job."""

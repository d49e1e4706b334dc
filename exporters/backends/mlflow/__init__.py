"""MLflow, through its own client."""

# Publishes a finished run to MLflow, and fails unless every point can be read back. A retried job doubles nothing.
#
# Copy this file to .github/workflows/ in the repository that holds the run, and set in that repository:
#   the variable TRAINER_REPLAY_URL   the Git URL of trainer-replay, such as https://HOST/OWNER/trainer-replay
#   the secret MLFLOW_TRACKING_URI    and MLFLOW_TRACKING_TOKEN, if the server wants one
name: Publish to MLflow

on:
  workflow_dispatch:
    inputs:
      run:
        description: The Trainer's output folder
        default: output

permissions:
  contents: read

# Exports take turns on one machine only, so two runners must not publish at once.
concurrency: publish-to-mlflow

jobs:
  publish:
    runs-on: ubuntu-latest
    env:
      RUN: ${{ inputs.run }}
      MLFLOW_EXPERIMENT_NAME: ${{ github.event.repository.name }}
      MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
      MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_TRACKING_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        env:
          TRAINER_REPLAY_URL: ${{ vars.TRAINER_REPLAY_URL }}
        run: pip install "trainer-replay[mlflow] @ git+$TRAINER_REPLAY_URL"
      # Without the secret, MLflow would fall back on a database on the runner, which is thrown away.
      - name: Publish
        run: trainer-replay export "$RUN" --to "mlflow=${MLFLOW_TRACKING_URI:?}" --tag "commit=$GITHUB_SHA"
      - name: Verify
        run: trainer-replay verify "$RUN" --to "mlflow=${MLFLOW_TRACKING_URI:?}"

# Publishes a finished run to MLflow, and fails unless every point can be read back. A retried job doubles nothing.
#
# Copy this file to .github/workflows/ in the repository that holds the run, and set in that repository:
#   the variable TRAINER_REPLAY_URL    the Git URL of trainer-replay, such as https://HOST/OWNER/trainer-replay
#   the variable MLFLOW_TRACKING_URI   the server, without a password; as a secret, GitHub would mask it in the links
#   the secrets MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD
name: Publish to MLflow

on:
  workflow_dispatch:
    inputs:
      run:
        description: The Trainer's output folder
        default: output

permissions:
  contents: read

# Two runners must not publish one run at once. GitHub cancels a group's waiting job when another arrives, so a group
# holds only jobs that publish the same files.
concurrency: publish-to-mlflow-${{ github.sha }}-${{ inputs.run }}

jobs:
  publish:
    runs-on: ubuntu-latest
    outputs:
      run_id: ${{ steps.publish.outputs.run_id }}
      url: ${{ steps.publish.outputs.url }}
      status: ${{ steps.publish.outputs.status }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        env:
          TRAINER_REPLAY_URL: ${{ vars.TRAINER_REPLAY_URL }}
        run: pip install "trainer-replay[mlflow-client] @ git+$TRAINER_REPLAY_URL"
      - name: Publish
        id: publish
        env:
          RUN: ${{ inputs.run }}
          MLFLOW_EXPERIMENT_NAME: ${{ github.event.repository.name }}
          MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
        # Without the URI, MLflow would fall back on a store on the runner, which is thrown away.
        run: >-
          trainer-replay export "$RUN" --to "mlflow=${MLFLOW_TRACKING_URI:?}"
          --name "$GITHUB_REF_NAME-${GITHUB_SHA:0:8}"
          --require finished --require finite --require 'mean(loss,3)<3'
          --attach config.json --attach '*_results.json'
          --ci --verify

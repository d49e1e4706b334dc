# Publishes main's run to MLflow. A pull request's run is published too, and fails the job if it is worse than main's
# newest. A retried job doubles nothing.
#
# Copy this file to .github/workflows/ in the repository that holds the run, and set in that repository:
#   the variable TRAINER_REPLAY_URL    the Git URL of trainer-replay, such as https://HOST/OWNER/trainer-replay
#   the variable MLFLOW_TRACKING_URI   the server, without a password; as a secret, GitHub would mask it in the links
#   the secrets MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD
name: Publish to MLflow

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# Two runners must not publish one run at once. GitHub cancels a group's waiting job when another arrives, so a group
# holds only jobs that publish the same files.
concurrency: publish-to-mlflow-${{ github.sha }}

jobs:
  publish:
    runs-on: ubuntu-latest
    env:
      RUN: output # the Trainer's output folder
      MLFLOW_EXPERIMENT_NAME: ${{ github.event.repository.name }}
      MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}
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
        run: pip install "trainer-replay[mlflow-client,plot] @ git+$TRAINER_REPLAY_URL"
      - name: Publish
        id: publish
        env:
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}
        # Without the URI, MLflow would fall back on a store on the runner, which is thrown away.
        run: |
          if [ "$GITHUB_EVENT_NAME" = pull_request ]; then
            options=(--name "pr-${GITHUB_REF_NAME%/merge}-${GITHUB_SHA:0:8}" --publish-failed
              --baseline-run 'main-*' --require 'mean(loss,3)<=baseline+2%')
          else
            options=(--name "main-${GITHUB_SHA:0:8}")
          fi
          trainer-replay plot "$RUN" --output "$RUN/curves.png" || true # the export says what is wrong with a run
          trainer-replay export "$RUN" --to "mlflow=${MLFLOW_TRACKING_URI:?}" "${options[@]}" \
            --require finished --require finite --ci --verify \
            --attach curves.png --attach config.json --attach '*_results.json'

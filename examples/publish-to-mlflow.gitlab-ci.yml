# Publishes a finished run to MLflow, and fails unless every point can be read back. A retried job doubles nothing.
#
# Copy this job into .gitlab-ci.yml, after one that keeps the Trainer's output folder as an artifact, and set these
# CI/CD variables:
#   TRAINER_REPLAY_URL    the Git URL of trainer-replay, such as https://HOST/OWNER/trainer-replay
#   MLFLOW_TRACKING_URI   the server
#   MLFLOW_TRACKING_USERNAME and, masked, MLFLOW_TRACKING_PASSWORD
publish:
  stage: deploy
  image: python:3.12
  # Exports take turns on one machine only, so two runners must not publish at once.
  resource_group: publish-to-mlflow
  variables:
    RUN: output
    MLFLOW_EXPERIMENT_NAME: $CI_PROJECT_NAME
  before_script:
    - pip install "trainer-replay[mlflow-client] @ git+$TRAINER_REPLAY_URL"
  script:
    # Without the URI, MLflow would fall back on a store on the runner, which is thrown away.
    - >-
      trainer-replay export "$RUN" --to "mlflow=${MLFLOW_TRACKING_URI:?}"
      --name "$CI_COMMIT_REF_NAME-$CI_COMMIT_SHORT_SHA"
      --require finished --require finite --require 'mean(loss,3)<3'
      --attach config.json --attach '*_results.json'
      --ci --verify

# Publishes main's run to MLflow. A merge request's run is published too, and fails the job if it is worse than main's
# newest. A retried job doubles nothing.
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
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == "main"
  variables:
    RUN: output
    MLFLOW_EXPERIMENT_NAME: $CI_PROJECT_NAME
  before_script:
    - pip install "trainer-replay[mlflow-client,plot] @ git+$TRAINER_REPLAY_URL"
  script:
    # Without the URI, MLflow would fall back on a store on the runner, which is thrown away.
    - |
      if [ "$CI_PIPELINE_SOURCE" = merge_request_event ]; then
        options=(--name "mr-$CI_MERGE_REQUEST_IID-$CI_COMMIT_SHORT_SHA" --publish-failed
          --baseline-run 'main-*' --require 'mean(loss,3)<=baseline+2%')
      else
        options=(--name "main-$CI_COMMIT_SHORT_SHA")
      fi
      trainer-replay plot "$RUN" --output "$RUN/curves.png" || true # the export says what is wrong with a run
      trainer-replay export "$RUN" --to "mlflow=${MLFLOW_TRACKING_URI:?}" "${options[@]}" \
        --require finished --require finite --ci --verify \
        --attach curves.png --attach config.json --attach '*_results.json'

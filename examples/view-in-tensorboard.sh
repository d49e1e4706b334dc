#!/bin/sh
# Converts every run below a folder and opens TensorBoard on them. Further arguments go to TensorBoard.
#   examples/view-in-tensorboard.sh SOURCE [--port 6007]
set -eu
source=${1:?name a trainer_state.json, or a folder that holds some}
shift
trainer-replay export "$source" --to tensorboard=tensorboard
# The slower loader also shows points that share a step.
exec tensorboard --logdir tensorboard --load_fast=false "$@"

#!/bin/sh
# Backfills every run below a folder or URL into a W&B project. Run `wandb login` first.
# If it stops half way, run it again: it sends only what is missing.
#   examples/backfill-wandb.sh ARCHIVE [PROJECT]
exec trainer-replay export "${1:?name the folder that holds the runs}" \
    --to wandb --project "${2:-backfill}" --tag origin=backfill --verify

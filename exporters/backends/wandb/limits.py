"""What W&B can take."""

TAG_LENGTH = 64
PROJECT_LENGTH = 128
NOT_IN_PROJECT = "/\\#?%:"
INTEGER_BOUND = 2**63  # the config and the summary take integers below it
VALUES_PER_SEGMENT = 50_000  # sent before we wait for the segment before
RUNS_AT_ONCE = 40
RUNS_AT_ONCE_OFFLINE = 4

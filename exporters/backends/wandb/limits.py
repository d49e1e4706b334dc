"""What W&B can take."""

TAG_LENGTH = 64
GROUP_LENGTH = 128
PROJECT_LENGTH = 128
NOT_IN_PROJECT = "/\\#?%:"
INTEGER_BOUND = 2**63  # the config and the summary take integers below it
LONGEST_RUNTIME_SECONDS = 2**31 - 1
RUNS_AT_ONCE = 40
RELATIVE_DRIFT = 1e-15  # a number in the config or the summary can come back with another last digit
LONGEST_LAG_SECONDS = 600  # after a run has closed; a row that cannot be read by then never will be

# W&B advises a second between queries. Polls keep to that once a first few have gone.
SECONDS_BETWEEN_POLLS = 1
POLLS_IN_A_BURST = 30
SECONDS_BETWEEN_THROTTLED_POLLS = 3
RUNS_PER_QUERY = 50
LONGEST_RETRY_PAUSE_SECONDS = 20
THROTTLED_SECONDS = 600  # for how long one wait may go on while W&B answers 429

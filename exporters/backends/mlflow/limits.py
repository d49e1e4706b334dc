"""What MLflow can take."""

NAME_LENGTH = 220  # of 250: room for our prefix, and for a number after a clash
RUN_NAME_LENGTH = 250
PARAM_LENGTH = 6000
TAG_LENGTH = 5000  # MLflow 2's; MLflow 3 takes 8,000
FIELDS_PER_REQUEST = 25  # params, and as many tags: keeps the longest ones under the limit of 1 MB
POINTS_PER_REQUEST = 1000
RUNS_PER_PAGE = 100
REQUESTS_IN_FLIGHT = 3  # for each run, to a server
RUNS_AT_ONCE = 3  # to a server; any other store takes one

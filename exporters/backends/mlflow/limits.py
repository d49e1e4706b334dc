"""What open-source MLflow can take. services.py has what differs elsewhere."""

NAME_LENGTH = 220  # of 250: room for our prefix, and for a number after a clash
RUN_NAME_LENGTH = 250
PARAM_LENGTH = 6000
TAG_LENGTH = 5000  # MLflow 2's; MLflow 3 takes 8,000
FIELDS_PER_REQUEST = 25  # params or tags: keeps the longest ones under the limit of 1 MB
POINTS_PER_REQUEST = 1000
RUNS_PER_PAGE = 1000  # the client's default, and the most that GitLab gives
REQUESTS_IN_FLIGHT = 3  # for each run, to a server
RUNS_AT_ONCE = 3  # to a server; any other store takes one
SPARE_PARAMS = 8  # of a service's limit, left for a later export: a param can never be taken back
OUR_TAGS = 8  # the pages of our record and the tags that we search by, with room to spare
SPARE_TAGS = 15  # of a service's limit, left for its own tags and our record

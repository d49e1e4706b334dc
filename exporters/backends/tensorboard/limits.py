"""What TensorBoard, and the file systems under it, can take."""

FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the first value that a scalar holds as infinity
HPARAM_INTEGER = 2**53  # the largest that a number cell holds exactly
HPARAMS_STEP = 2**31  # a step from here up empties the HParams tab
FOLDER_NAME_BYTES = 200  # of 255: room for a suffix
FOLDER_DEPTH = 8
FILE_IN_USE_SECONDS = 10  # how long to wait on Windows for another program to close a file

# Someone else's event files can be gigabytes of images.
FOREIGN_RECORD_BYTES = 2**20  # a larger record is skipped
HEAD_RECORDS = 1000  # how far into a file a listing looks for the first loss
HEAD_RECORD_BYTES = 2**16  # a listing skips a larger record

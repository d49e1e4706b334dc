import logging

logging.basicConfig()
logging.getLogger("exporters").setLevel(logging.DEBUG)

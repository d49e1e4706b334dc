"""What a backend is written against, the built-in ones too. docs/internals/writing-a-backend.md is the guide."""

from exporters.backends.abilities import (
    FILE_LIST,
    WithBaselines,
    WithFiles,
    WithListing,
    WithLiveRuns,
    WithLookAhead,
    WithOfflineMode,
    WithQuickVerify,
    WithRemoval,
    WithTables,
)
from exporters.backends.capabilities import Capabilities, Oddities
from exporters.backends.common import backoff, link_to_job, new_description, sectioned, without_our_sentences
from exporters.backends.contract import Backend, Details, LiveRun, NewRun, Point, Record, StoredRun, Target
from exporters.backends.memory import InMemoryBackend
from exporters.entries.scores import as_final_value, is_score, scores_in
from exporters.errors import RunDeleted, TrackerError, TrackerUnreachable
from exporters.model import Entry, Run, Table, Value
from exporters.support import tfevents
from exporters.support.csv_cells import without_formula
from exporters.support.redact import without_secrets
from exporters.support.wording import cause, numbered, shell_quote, short_list
from exporters.trainer import AXIS_KEYS, SUMMARY_KEYS, TOKEN_COUNTERS, is_timing

__all__ = [
    "AXIS_KEYS",
    "FILE_LIST",
    "SUMMARY_KEYS",
    "TOKEN_COUNTERS",
    "Backend",
    "Capabilities",
    "Details",
    "Entry",
    "InMemoryBackend",
    "LiveRun",
    "NewRun",
    "Oddities",
    "Point",
    "Record",
    "Run",
    "RunDeleted",
    "StoredRun",
    "Table",
    "Target",
    "TrackerError",
    "TrackerUnreachable",
    "Value",
    "WithBaselines",
    "WithFiles",
    "WithListing",
    "WithLiveRuns",
    "WithLookAhead",
    "WithOfflineMode",
    "WithQuickVerify",
    "WithRemoval",
    "WithTables",
    "as_final_value",
    "backoff",
    "cause",
    "is_score",
    "is_timing",
    "link_to_job",
    "new_description",
    "numbered",
    "scores_in",
    "sectioned",
    "shell_quote",
    "short_list",
    "tfevents",
    "without_formula",
    "without_our_sentences",
    "without_secrets",
]

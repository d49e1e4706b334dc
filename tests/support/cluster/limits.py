"""Where the files cannot show the truth. There a run may be split, incomplete or misdated, if the user is told.

No limit excuses a doubled point, or a point of another training.
"""

from cluster.oracle import Symptom

EXCUSABLE = {Symptom.NO_RUN, Symptom.SEVERAL_RUNS, Symptom.LOST_POINTS, Symptom.ABANDONED_POINTS, Symptom.WRONG_DATE}


def unsaved_attempts(scenario, training):
    """Those of which no state file has an entry."""
    saved = {entry.attempt for entry in scenario.cluster.saved_history(training)}
    return [attempt for attempt in training.attempts if attempt.entries and attempt not in saved]


def outputs_without_steps(scenario, training):
    """The Trainer prints no steps. Only a progress bar or a checkpoint gives them."""
    if not scenario.names_console_output or training.config.has_bars:
        return []
    return [attempt.console for attempt in unsaved_attempts(scenario, training)]


def output_fits_two_trainings(scenario, training):
    """Console output has no arguments, so a job that shares no entry may have resumed any checkpoint of that step."""
    others = [other.config for other in scenario.cluster.trainings if other is not training]
    return scenario.names_console_output and any(
        0 < attempt.resumed_at < other.max_steps and attempt.resumed_at % other.save_steps == 0
        for attempt in unsaved_attempts(scenario, training)
        for other in others
    )


def order_of_outputs_is_lost(scenario, training):
    """Of two jobs that resumed one checkpoint and were killed, only the files' times tell which was the later."""
    starts = [attempt.resumed_at for attempt in unsaved_attempts(scenario, training)]
    is_open = not training.is_finished and len(set(starts)) < len(starts)
    return scenario.names_console_output and scenario.cluster.is_copied and is_open


def event_files_have_a_gap(scenario, training):
    """A logger died, so nothing leads up to the step where a later event file begins."""
    last_resume = max((entry.attempt.resumed_at for entry in training.all_entries if entry.is_in_event_file), default=0)
    earlier = [entry for entry in training.history if entry.step <= last_resume]
    return scenario.has_only_event_files and not all(entry.is_in_event_file for entry in earlier)


def live_folder_has_two_trainings(scenario, training):
    """To TensorBoard they are one run."""
    neighbours = [other for other in scenario.cluster.trainings if other.config.folder == training.config.folder]
    return "repair" in scenario.options and training.config.has_one_logging_dir and len(neighbours) > 1


LIMITS = [
    outputs_without_steps,
    output_fits_two_trainings,
    order_of_outputs_is_lost,
    event_files_have_a_gap,
    live_folder_has_two_trainings,
]


def limit_behind(symptom, scenario, training):
    """Its name, or None if the files show enough."""
    applying = (limit.__name__ for limit in LIMITS if limit(scenario, training))
    return next(applying, None) if symptom in EXCUSABLE else None

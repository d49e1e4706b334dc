"""Groups the notices and errors of many runs into few lines."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from exporters.support.wording import short_list

_FEW = 3
MANY = 10
_WORD = re.compile(r"(--)?[A-Za-z'&]+(-[a-z]+)*")
_REST_OF_A_LIST = re.compile(r" and [\d,]+ more\b")


def notice_lines(notices: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The lines for pairs of a run's name and a notice. Of many notices of one kind, the first stands for all."""
    notices = list(notices)
    run_names = {name for name, _ in notices}
    kinds: defaultdict[str, dict[str, dict[str, None]]] = defaultdict(dict)
    for name, sentence in notices:
        kinds[_kind(sentence, run_names)].setdefault(sentence, {})[name] = None
    for sentences in kinds.values():
        runs = {name: None for names in sentences.values() for name in names}
        if min(len(sentences), len(runs)) <= _FEW:
            yield from (f"{_some_of(names)}: {sentence}" for sentence, names in sentences.items())
        else:
            first, *others = runs
            yield f"{first}: {next(iter(sentences))} (and the like for {_some_of(others)}; --json has each)"


def _some_of(names: Collection[str]) -> str:
    return short_list(names, _FEW if len(names) <= MANY else 1)


def _kind(notice: str, run_names: Collection[str]) -> str:
    """Its whole wording, less what was filled in: numbers, paths, keys and the names of runs."""
    words = (word.strip("(),;:.") for word in _REST_OF_A_LIST.sub("", notice).split())
    return " ".join(word.removesuffix("s") for word in words if _WORD.fullmatch(word) and word not in run_names)


def error_lines(errors: Iterable[tuple[str | None, str, str]]) -> Iterator[str]:
    """The lines for errors, with equal ones joined. Each comes after its source (None if it names it) and a suffix."""
    sources: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for source, suffix, error in errors:
        sources[suffix if source else "", error].update({source: None} if source else {})
    for (suffix, error), names in sources.items():
        subjects = [_some_of(names)] if len(names) > MANY else list(names)
        yield from [f"error: {subject}{suffix}: {error}" for subject in subjects] or [f"error: {error}"]

"""Says once what many runs have to say."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from exporters.support.wording import short_list

_FEW = 3
MANY = 10
_PLAIN_WORD = re.compile(r"[A-Za-z']+[,;:]?")
_TELLING_WORDS = 6


def gathered(remarks: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Takes runs' names, each with a sentence. Where many sentences are of one kind, the first stands for all."""
    kinds: defaultdict[tuple[str, ...], dict[str, dict[str, None]]] = defaultdict(dict)
    for name, sentence in remarks:
        kinds[_kind(sentence, name)].setdefault(sentence, {})[name] = None
    for sentences in kinds.values():
        runs = {name: None for names in sentences.values() for name in names}
        if min(len(sentences), len(runs)) <= _FEW:
            yield from (f"{_some_of(names)}: {sentence}" for sentence, names in sentences.items())
        else:
            first, *others = runs
            yield f"{first}: {next(iter(sentences))} (and the like for {_some_of(others)}; --json has each)"


def _some_of(names: Collection[str]) -> str:
    return short_list(names, _FEW if len(names) <= MANY else 1)


def _kind(sentence: str, name: str) -> tuple[str, ...]:
    """How it begins, numbers and names aside."""
    words = [word for word in sentence.split() if _PLAIN_WORD.fullmatch(word) and word.rstrip(",;:") != name]
    return tuple(word.removesuffix("s") for word in words[:_TELLING_WORDS])


def error_lines(errors: Iterable[tuple[str | None, str, str]]) -> Iterator[str]:
    """Takes a source (None if the error names it), what is said after it, and the error. Only equal ones are joined."""
    sources: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for source, suffix, error in errors:
        sources[suffix if source else "", error].update({source: None} if source else {})
    for (suffix, error), names in sources.items():
        subjects = [_some_of(names)] if len(names) > MANY else list(names)
        yield from [f"error: {subject}{suffix}: {error}" for subject in subjects] or [f"error: {error}"]

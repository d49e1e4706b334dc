"""Finds a name that may be a secret's, with its value, as shell, YAML, JSON and Python write them.

Every repetition before a value is bounded, and so is the look at a value, so time grows with the text's length.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_NAME = 100
_ENOUGH_OF_A_VALUE = 300
_QUOTE = r"""\\{0,7}["']"""  # with the backslashes that it gets inside JSON strings
_NAME_START = re.compile(r"[\w.-]*")  # matched backwards
_NAME_END = re.compile(
    rf"""(?ix) (?=[_acklpstw])                                      # only to make the search quicker
    (?P<name>(?:token|key|secret|pass|pw|_pat|credential|auth(?!or(?!iz))|login|webhook)[\w-]{{0,40}}) (?![\w-])
    (?:{_QUOTE}\]?)?
    (?P<sign>
        :[ ][\w\[\]|. ]{{1,30}}[ ]=[ ]                          # after a type
      | [ \t]{{0,40}} (?: :[-=] | =(?!=) | :(?![:?+]) )
        (?: [ ][|>]-?\s{{1,80}} | \s{{0,80}}(?={_QUOTE}) | [ \t]{{0,40}} )
      | ,\s{{0,80}}(?={_QUOTE})                                 # the next argument
      | (?P<item>\r?\n[ ]{{0,80}}-[ ])                          # the next item of a list in YAML
      | \((?:key=)?(?={_QUOTE})
      | [ ]{{1,40}}(?!-)
    )"""
)
_PAIR = re.compile(
    rf"""(?ix) (?:name|key) (?:{_QUOTE})? [ ]?[:=][ ]? (?:{_QUOTE})? (?P<name>[\w.-]{{1,{_LONGEST_NAME}}}) (?:{_QUOTE})?
    [,\s]{{1,80}} (?:{_QUOTE})? value (?:{_QUOTE})? [ ]?[:=][ ]?"""
)
_END_OF_A_PAIR = re.compile(rf"alue(?:{_QUOTE})? ?[:=]")  # much quicker to look for
_VALUE = re.compile(
    r"""(?x) [bfr]? (?P<escape>\\{0,7}) (?P<quote>["']) (?:(?P=escape)(?P=quote)(?P=escape)(?P=quote)(?=\w))?
        (?P<quoted> (?: (?!(?P=escape)(?P=quote)) (?:(?P=escape)(?P=escape)\\[\\"']|.) )* )
    | (?P<nested> \[[^\]]*\]? | \{[^}]*\}? )
    | (?:(?:Basic|Bearer|Token)[ ])? (?P<bare> (?:(?!\\{1,7}["'])[^\s,;&"'])+ )"""
)
_END_OF_VALUE = re.compile(r"""[ \t]*(?:$|[\r\n#,;}]|\\*["'])""")


class Assignment(NamedTuple):
    name: str
    value: str  # the beginning of a long one
    start: int  # of the value, with its quote
    is_quoted: bool
    is_certain: bool  # as against what prose or a list of names may also have

    def span(self, text: str) -> tuple[int, int]:
        """The start and end of the whole value, within its quotes."""
        value = _VALUE.match(text, self.start)
        assert value and value.lastgroup
        return value.span(value.lastgroup)


def assignments(text: str) -> Iterator[Assignment]:
    for found in _NAME_END.finditer(text):
        start, sign = found.end(), found["sign"]
        value = _VALUE.match(text, start, start + _ENOUGH_OF_A_VALUE)
        if not (value and value.lastgroup):
            continue
        before = _NAME_START.match(text[max(0, found.start() - _LONGEST_NAME) : found.start()][::-1])
        name = (before[0][::-1] if before else "") + found["name"]
        is_quoted = value.lastgroup == "quoted"
        if sign.isspace() and not name.startswith("--") and name != "login":
            continue
        if found["item"] and not name.startswith("--"):
            continue
        if (found["item"] or sign.startswith(",")) and value[value.lastgroup].startswith("--"):
            continue  # the next flag
        if sign.isspace() or sign.startswith((",", "(")):
            is_certain = name.startswith("--")
        else:
            ends = _END_OF_VALUE.match(text, value.end(), value.end() + _LONGEST_NAME)
            is_certain = is_quoted or sign == "=" or bool(ends)
        yield Assignment(name, value[value.lastgroup], start, is_quoted, is_certain)


def pairs(text: str) -> Iterator[Assignment]:
    """Each `name` that is followed by a `value`, as in the environment of a Kubernetes job."""
    for found in _PAIR.finditer(text) if _END_OF_A_PAIR.search(text) else ():
        value = _VALUE.match(text, found.end(), found.end() + _ENOUGH_OF_A_VALUE)
        if value and value.lastgroup:
            yield Assignment(found["name"], value[value.lastgroup], found.end(), value.lastgroup == "quoted", True)

"""Shows a backend of any release to the replay as one of today's.

A plugin may have attributes of its own under names that the contract took later, such as `self.records = {}`. So each
name that came after the first release is looked up on the class, and counts only if it has the contract's form.
"""

from collections.abc import Callable
from inspect import getattr_static, signature
from typing import Any

from exporters.backends.abilities import ABILITIES, WithFiles, WithListing, WithLiveRuns, WithLookAhead, WithQuickVerify
from exporters.backends.capabilities import Capabilities
from exporters.backends.contract import Backend

_FIRST_RELEASE_METHODS = ("find", "create", "save", "write", "read", "commit", "has_name", "metric_name")
# The second release had no such classes. A plugin had the ability if it overrode a method.
_IMPLIED_BY_OVERRIDING = (WithListing, WithLiveRuns, WithLookAhead, WithQuickVerify)


def adapted(backend: Backend) -> Backend:
    """An object that calls `backend`, and is an instance of each ability that it has."""
    abilities = [ability for ability in ABILITIES if _has(backend, ability)]
    methods = {name: _method(backend, owner, name) for owner in (*abilities, Backend) for name in _methods_of(owner)}
    methods |= {name: getattr(backend, name) for name in _FIRST_RELEASE_METHODS}
    group_tag = type(backend).group_tag
    members = {
        **{name: staticmethod(method) for name, method in methods.items()},
        "target": property(lambda _: backend.target),
        "address": property(lambda _: backend.address),
        "capabilities": property(_capabilities_getter(backend)),
        "group_tag": group_tag if isinstance(group_tag, str) else Backend.group_tag,
    }
    adapter: type[Backend] = type(type(backend).__name__, (*abilities, Backend), members)
    return object.__new__(adapter)  # it has no state of its own


def _has(backend: Backend, ability: type) -> bool:
    if isinstance(backend, ability):
        return True
    if ability is WithFiles:
        return _capabilities_getter(backend)(None).holds_files
    return ability in _IMPLIED_BY_OVERRIDING and any(_overrides(backend, Backend, n) for n in _methods_of(ability))


def _methods_of(owner: type) -> list[str]:
    return [name for name in vars(owner) if not name.startswith("_") and callable(getattr(owner, name))]


def _method(backend: Backend, owner: type, name: str) -> Any:
    """The backend's own method of this name, or else the default."""
    if (owner is not Backend and isinstance(backend, owner)) or _overrides(backend, owner, name):
        return _bound(backend, type(backend), name)
    return _bound(backend, Backend if hasattr(Backend, name) else owner, name)


def _overrides(backend: Backend, owner: type, name: str) -> bool:
    """Whether the backend's class has a method of this name, other than the default, that takes `owner`'s arguments."""
    cls = type(backend)
    if not callable(getattr(cls, name, None)) or getattr_static(cls, name) is getattr_static(Backend, name, None):
        return False
    try:
        signature(_bound(backend, cls, name)).bind(*signature(_bound(backend, owner, name)).parameters)
    except (TypeError, ValueError):
        return False
    return True


def _bound(backend: Backend, cls: type, name: str) -> Any:
    """The class's method, even if the instance has an attribute that hides it."""
    member = getattr_static(cls, name)
    return member.__get__(backend, type(backend)) if hasattr(member, "__get__") else member


def _capabilities_getter(backend: Backend) -> Callable[[object], Capabilities]:
    """They are read anew each time: a plugin of the first release may set `view` only once it has a run."""
    is_declared = getattr_static(backend, "capabilities") is not getattr_static(Backend, "capabilities")
    if is_declared and isinstance(backend.capabilities, Capabilities):
        return lambda _: backend.capabilities
    return lambda _: backend._capabilities_from_attributes()

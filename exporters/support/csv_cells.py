"""Keeps text in a CSV file from being run by a spreadsheet."""

_FORMULA_SIGNS = ("=", "+", "-", "@")


def without_formula(cell: object) -> object:
    """The cell, behind an apostrophe if it is text that a spreadsheet would take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_SIGNS) else cell

"""Predicates on the text of one table cell."""

import re
import unicodedata

# A row of a file: its 1-based line number and its cells.
Row = tuple[int, list[str]]

UNCACHED_FORMULA = "#UNCACHED_FORMULA!"  # replaces a formula whose result is not stored in the workbook

_MISSING_VALUES = {"", "na", "n/a", "<na>", "nan", "null", "?", "\\n", "unlabeled", "unlabelled"}
_MISSING_VALUES |= {"#n/a", "#nv", "#n/d", "#n/b", "#i/t", "#yok", "#н/д"}  # #N/A and its translations
_ERROR_VALUE = re.compile(
    r"#[¡¿]?[^\W\d][\w/. ]*[!?]"  # #DIV/0!, #WERT!, #¿NOMBRE?
    r"|#[^\W\d]+(_[^\W\d]+)+|#HIÁNYZIK|#ERROR"  # #GETTING_DATA
    r"|#{3,}"  # a column that is too narrow for its number
    r"|(Err|Fehler|Errore?)\s?:\s?\d{3}"  # LibreOffice
)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_SPACED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ ']\d{3})+([.,]\d*)?")
_ASCII_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


class NumericCell(str):
    """A cell that a workbook stores as a number, so its text has a decimal point in every locale."""


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING_VALUES and cell != "Na"  # sodium


def is_error_value(cell: str) -> bool:
    """Return whether `cell` is a spreadsheet's error value, in any language."""
    return bool(_ERROR_VALUE.fullmatch(cell)) and (not cell.islower() or not cell.startswith("#"))


def is_number(cell: str) -> bool:
    """Return whether `cell` consists of digits with any decimal marks and thousands separators."""
    return bool(_NUMBER.fullmatch(normalize_number(cell)))


def is_integer(cell: str) -> bool:
    """Return whether `cell` is an integer, as in 3, +3, 3.0 or 3 000."""
    return bool(re.fullmatch(r"[-+]?\d+([.,]0*)?", normalize_number(cell)))


def is_pixel_string(cell: str) -> bool:
    """Return whether `cell` is a long list of numbers, as FER2013 stores an image."""
    return bool(re.match(r"\[?\s*(-?[\d.]+,? +){15}", cell))


def normalize_number(cell: str) -> str:
    """Replace typographic signs, and remove spaces and apostrophes that separate thousands."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).translate(_ASCII_SIGNS)
    if _SPACED_THOUSANDS.fullmatch(cell):
        return cell.replace(" ", "").replace("'", "")
    return cell


def strip_cell(cell: str) -> str:
    """Remove surrounding whitespace and the invisible characters of pasted text."""
    return cell.strip() if cell.isascii() else re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", cell).strip()

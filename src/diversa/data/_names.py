"""What the name of a column says about it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from diversa.data import _cells

ANSWER_NAMES = {"answer", "response", "output", "completion", "chosen", "rejected"}
#: The column of a benchmark that makes an item what it is.
PROMPT_NAMES = {"question", "prompt", "problem", "query", "instruction"}
CHOICE_NAMES = {"choices", "choices.text", "options", "endings", *"abcde"}
TEXT_NAMES = {"text", "texts", "sentence", "content", "document", "body", "caption", "message"}
TEXT_NAMES |= {"prompt", "question", "query", "utterance", "review", *ANSWER_NAMES}
_KNOWN_NAMES = TEXT_NAMES | {"smiles", "id", "label", "category", "name", "title"}
_ID_WORDS = {"id", "ids", "idx", "index", "uid", "uuid", "guid", "key", "rowid", "rownames"}
_ID_NAMES = {"row", "no", "nr", "#", "sample", "item", "name", "timestamp", "site", "plot"}
_LABEL_WORDS = {"label", "labels", "class", "target", "category", "cluster", "fold", "split"}
_LABEL_NAMES = {"group", "text", "y true", "y pred", "species", "taxon"}
_INDEX_NAME = re.compile(r"unnamed \d+( \d+| level \d+)?|(index )?level \d+|null dask index")
# What an API sends along with a model's output.
_METADATA = re.compile(
    r"(^|\.)((token_)?usage(_?metadata)?|error|\w*logprobs\w*|safety_?ratings)\."
    r"|(^|\.)(status_?code|created|(prompt|completion|total|input|output)_tokens)$",
    re.IGNORECASE,
)
_WORD, _CAMEL_HUMP = re.compile(r"[^\W_]+|#"), re.compile(r"(?<=[a-z])(?=[A-Z])")
UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]")
_SMILES = re.compile(r"(?:Cl|Br|[BCNOPSFIbcnops\d])+")


@lru_cache(2**17)  # several rules ask about each column of a wide table
def role(name: str) -> str | None:
    """What a column is, if its name alone says that it is not data."""
    words = _WORD.findall(_CAMEL_HUMP.sub(" ", _cells.tidy(name)).lower())
    phrase = " ".join(words)
    if _INDEX_NAME.fullmatch(phrase) or phrase == "index":
        return "index"
    if _METADATA.search(name):
        return "metadata"
    # "Refractive index" and "sodium no" are measurements, so most words count only on their own.
    last = words[-1] if words else ""
    counted = len(words) == 2 and words[0] in _ID_NAMES and last in ("index", "no", "number", "num")
    if phrase in _ID_NAMES or (last in _ID_WORDS and last != "index") or counted or "id" in words:
        return None if name.strip() == "NO" else "id"
    return "label" if phrase in _LABEL_NAMES or last in _LABEL_WORDS else None


def has_known_name(cells: Iterable[Any]) -> bool:
    return any(str(cell).strip().lower() in _KNOWN_NAMES for cell in cells)


def is_header(cells: Sequence[str], below: Iterable[Sequence[str]]) -> bool:
    """Among words, names are short, are no sentences or numbers, and do not come again as data."""
    names = [cell.strip() for cell in cells if cell.strip()]
    if has_known_name(names) or names == ["0"]:
        return True
    if not all(map(_is_short, names)):
        return False
    if not cells[0].strip():
        return True  # over an index
    if len(names) == 1 and (_SMILES.fullmatch(names[0]) or not re.fullmatch(r"[\w ]+", names[0])):
        return False
    data = {cell.strip() for row in below for cell in row}
    return not any(name in data or _cells.kind(name) == "number" for name in names)


def _is_short(name: str) -> bool:
    is_wordy = len(name.split()) > 3 or len(UNSPACED.findall(name)) > 4
    return not (is_wordy or len(name) > 40 or name[-1] in ".?!。" or "=" in name)

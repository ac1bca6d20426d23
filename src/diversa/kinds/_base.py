"""What every kind of sample can say. The defaults suit items that are known only by their bytes."""

import base64
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.embed._encoder import Encoder, Provenance

#: The highest similarity of two samples that are not the same but for their spelling.
ALMOST = 0.9999


class ModelChoice(NamedTuple):
    """The arguments of ``embed``."""

    name: str | None
    revision: str | None
    device: str | None
    batch_size: int


class SearchedRows(NamedTuple):
    """The rows that are searched for copies. Those of another set, if any, come last."""

    n: int
    n_others: int | None
    #: The first set's samples as the kernel takes them.
    values: Any
    #: Whether those are a model's embeddings of the items, and which model's if that is known.
    is_embedded: bool
    model: Provenance | None
    #: Some rows' items, each with its row. They may have to be read again.
    items: Callable[[Sequence[int]], Iterator[tuple[int, Any]]]
    #: For each row, the first that the kernel cannot tell from it.
    same_values: Callable[[], Array]
    #: The kernel's similarity of two rows.
    alike: Callable[[int, int], float]
    #: The texts of each set, where the items are texts.
    strings: list[Sequence[str] | None]
    #: For each row, a number for its group. A row whose number is negative is left out.
    groups: Array
    #: Gives further texts the embeddings that the rows have, where their model is at hand.
    encode: Callable[[list[str]], Array] | None = None
    #: Whether the other set is a corpus that the rows are to join, and no benchmark.
    is_corpus: bool = False


class Leak(NamedTuple):
    """A row whose characters from ``start`` to ``stop`` repeat an item of the other set."""

    row: int
    item: int
    similarity: float
    start: int
    stop: int


@dataclass
class Evidence:
    """What a copy is, among some rows. At a threshold under 1, the kernel alone decides."""

    #: For each row, the first that is the same but for its spelling. None leaves it to the kernel.
    firsts: Array | None
    #: The default threshold.
    threshold: float = 1.0

    def same_prompts(self) -> Array | None:
        """For each row, the first that has the same prompt, where rows have answers."""
        return None

    def leaks(self, least: float) -> list[Leak]:
        """The rows that hold an item of the other set among other things."""
        return []

    def whole_spans(self, rows: Array) -> Array:
        """The characters of these rows, each of which is a copy as a whole."""
        return np.full((len(rows), 2), -1)


class Confirmation(Evidence):
    """Evidence that judges every pair itself. The kernel only proposes pairs."""

    def proposed_from(self, least: float) -> float | None:
        """From which similarity the kernel proposes a pair. None does without the kernel."""
        raise NotImplementedError

    def candidates(self, least: float) -> Array:
        """Further pairs to judge: a line of rows, and a line of those that they may copy.

        Of a row's pairs, the likeliest is the first.
        """
        return np.empty((2, 0), int)

    def expect(self, rows: Sequence[int]) -> None:
        """Pairs of these rows are about to be judged."""

    def similarities(self, pairs: Array, least: float) -> Sequence[float]:
        """From 0 to 1, for a line of rows and a line of others. One under ``least`` may be 0."""
        raise NotImplementedError


class Kind:
    """A kind of sample. One of your own is a subclass, and a line in ``_registry.KINDS``."""

    name: ClassVar[str]
    #: Whether the samples are items, such as texts or pictures, and not rows of numbers.
    has_items: ClassVar[bool] = True
    #: Whether kernels take the items themselves, which are then strings.
    is_string: ClassVar[bool] = False
    #: Whether an item is one word, which a name may follow on its line.
    is_word: ClassVar[bool] = False
    #: Whether a kernel takes the rows that ``encoder`` makes as it would take the items.
    is_fingerprinted: ClassVar[bool] = False
    #: Where an item is a file: how its name may end, and how its bytes may start.
    suffixes: ClassVar[tuple[str, ...]] = ()
    magic: ClassVar[re.Pattern[bytes] | None] = None
    #: What a column of such items is often called, and whether that name leaves no doubt.
    column: ClassVar[re.Pattern[str] | None] = None
    is_column_sure: ClassVar[bool] = False
    #: The name of the default kernel.
    kernel: ClassVar[str] = "cosine"

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)  # a Dask worker has its own instances

    def __hash__(self) -> int:
        return hash(self.name)

    def recognizes(self, samples: Any) -> bool:
        """Whether these Python objects are of this kind."""
        return False

    def is_spelled_by(self, texts: Sequence[str]) -> bool:
        """Whether these texts are plainly a notation for items of this kind."""
        return False

    def names(self, column: str) -> bool:
        return bool(self.column and self.column.search(column))

    def is_file(self, content: object) -> bool:
        return isinstance(content, bytes) and bool(self.magic and self.magic.match(content))

    def kernel_for(self, n_columns: int) -> str:
        """The default kernel for a table of this many columns of numbers."""
        return self.kernel

    def decoded(self, item: Any) -> Any:
        """An item as a user's function gets it. Raises BadItem."""
        return item

    def encoder(self, items: Iterable[Any]) -> Encoder | None:
        """What makes rows of the items where no model is named. It may look through ``items``."""
        return None

    def model_encoder(self, model: ModelChoice, items: Iterable[Any]) -> Encoder:
        """The model that is named, or else this kind's default one."""
        raise InputError(f"no model can be loaded for {self}. Pass embed() a function instead.")

    def exhibit(self, item: Any) -> tuple[str, str]:
        """How a page shows an item: as "text", a "photo", "pixels" or a "molecule", and what."""
        return "text", item if isinstance(item, str) else ""

    def searched(self, values: Any, model: Provenance | None) -> Any:
        """The samples in the form in which the kernel looks for copies."""
        return values

    def identity(self, item: Any) -> Hashable:
        """What two items have in common if they are the same but for their spelling."""
        return item  # type: ignore[no-any-return]

    def evidence(self, rows: SearchedRows) -> Evidence:
        return Evidence(self.first_identical(rows))

    def first_identical(self, rows: SearchedRows) -> Array:
        """For each row, the first with its identity. Only those with one row of values can be."""
        same, firsts = rows.same_values(), np.arange(rows.n)
        seen: dict[Hashable, int] = {}
        for row, item in rows.items(np.flatnonzero(np.bincount(same)[same] > 1).tolist()):
            firsts[row] = seen.setdefault((same[row], self.identity(item)), row)
        _, lowest, which = np.unique(firsts, return_index=True, return_inverse=True)
        return lowest[which]  # the items may have come in another order


def mostly_match(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    """Whether over 80% of the texts do, judged by their first 1,000 characters."""
    return sum(bool(pattern.fullmatch(text[:1000])) for text in texts) > 0.8 * len(texts)


def image_uri(content: bytes, form: str) -> str:
    return f"data:image/{form};base64,{base64.b64encode(content).decode()}"

"""The kinds of samples in a dataset: their shares, their key words, and those that it lacks."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array, cast, densify, slices
from diversa._core._display import Tabular, TextTable, data_frame, fields_for_json
from diversa._core._errors import InputError, argument
from diversa._core._threads import importing
from diversa.data.dataset._binding import Bound, bind, together
from diversa.data.dataset._originals import originals
from diversa.explain._factor import factor
from diversa.explain._pooling import similarity_on_host, similarity_with_other
from diversa.kernels._resolve import KernelLike
from diversa.kernels._samples import first_copies
from diversa.kernels._similarity import Features, Similarity
from diversa.kinds.text import _tokens
from diversa.kinds.text._kind import TEXT

_EXEMPLARS = 8
# The centres are fitted on at most this many rows of each set.
_FITTED = 15_000
# Dense features up to this wide are clustered as they are. Others go through so many landmarks.
_WIDEST, _LANDMARKS = 4096, 600
# A person reads a few clusters. A gap is found only among clusters about as small as it is.
_MOST_TO_READ, _MOST_TO_RANK = 20, 250

_KEY_WORDS = 5
_TOPICS = 200
# scikit-learn's stop words lack these verbs, and the starts of contractions such as didn't.
_MORE_STOP_WORDS = {"did", "does", "didn", "doesn", "don", "hasn", "haven", "isn", "wasn", "won"}


@dataclass(frozen=True, eq=False)
class Clusters(Tabular):
    """A partition of the samples. Cluster 0 is the largest, or the most under-represented.

    Attributes
    ----------
    labels
        Each sample's cluster.
    shares
        Each cluster's share of the samples, or of their weight. They add to 1.
    exemplars
        Per cluster, up to 8 of its rows, the most typical first and no two identical.
    keywords
        For texts, per cluster, up to 5 words that set it apart. Otherwise None.
    reference_labels, reference_shares, reference_exemplars
        The same for the reference, if there is one. A cluster may be empty on either side.
    shortfall
        With a reference, per cluster, the standard errors by which the samples' share is under the
        reference's. From about 3.5 on, that is no chance.

    Examples
    --------
    >>> import diversa as dv
    >>> kinds = dv.clusters(["red fox", "a red fox", "the red fox", "old oak"], 2)
    >>> kinds.shares, kinds.exemplars[1]
    (array([0.75, 0.25]), array([3]))
    """

    labels: Array = field(repr=False)
    shares: Array
    exemplars: list[Array] = field(repr=False)
    keywords: list[list[str]] | None = field(repr=False)
    reference_labels: Array | None = field(repr=False)
    reference_shares: Array | None
    reference_exemplars: list[Array] | None = field(repr=False)
    shortfall: Array | None = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return fields_for_json(self)

    def to_frame(self) -> Any:
        """A pandas frame with a row per ``cluster``: its ``share``, ``exemplars`` and the rest."""
        columns = {
            "cluster": np.arange(len(self.shares)),
            "share": self.shares,
            "reference_share": self.reference_shares,
            "shortfall": self.shortfall,
            "keywords": self.keywords,
            "exemplars": self.exemplars,
            "reference_exemplars": self.reference_exemplars,
        }
        return data_frame({name: values for name, values in columns.items() if values is not None})

    def _tables(self) -> list[TextTable]:
        columns = {
            "cluster": list(map(str, range(len(self.shares)))),
            "share": [f"{share:.1%}" for share in self.shares],
        }
        if self.reference_shares is not None:
            columns["in the reference"] = [f"{share:.1%}" for share in self.reference_shares]
        if self.keywords is not None:
            columns["key words"] = [", ".join(words) for words in self.keywords]
        columns["typical rows"] = [", ".join(map(str, rows[:4])) for rows in self.exemplars]
        caption = "Clusters"
        if self.reference_exemplars is not None:
            listed = [", ".join(map(str, rows[:4])) for rows in self.reference_exemplars]
            columns["typical rows of the reference"] = listed
            caption += ", the most under-represented first"
        return [TextTable(caption, list(columns), list(zip(*columns.values(), strict=True)))]


def clusters(
    samples: Any,
    k: int | None = None,
    *,
    reference: Any = None,
    kernel: KernelLike = None,
    weights: Any = None,
    rng: "int | np.random.Generator | None" = 0,
) -> Clusters:
    """Cut the samples into kinds, by k-means under the kernel.

    Parameters
    ----------
    samples, kernel, weights
        As for ``vendi``. Without a kernel, texts that are not embedded are clustered by their
        words, with rare ones counting most.
    k
        The number of clusters, or fewer if fewer samples differ. By default it grows with the
        square root of the rows, up to 20, or with a reference up to 250.
    reference
        Samples of what the data should hold. Both sets are clustered together, so that a kind
        which the samples lack gets a cluster, and comes first.
    rng
        A seed or a generator.

    Returns
    -------
    Clusters
        Each sample's cluster, and each cluster's share, typical samples and key words.

    Examples
    --------
    >>> import diversa as dv
    >>> kinds = dv.clusters(["red fox", "a red fox", "the red fox", "old oak"], 2)
    >>> kinds.labels, kinds.shares, kinds.keywords[1]
    (array([0, 0, 0, 1]), array([0.75, 0.25]), ['oak', 'old'])
    """
    k = None if k is None else _checks.whole(k, argument("k", "-k"))
    generator = _checks.generator(rng)
    sets = {"samples": bind(samples, kernel, weights=weights)}
    if reference is not None:
        sets["reference"] = bind(reference, kernel, aside=sets["samples"].columns)
    with together(sets) as (values, chosen):
        similarity, p = _with_shares(values, chosen, sets["samples"].weights)
    texts = _all_texts(sets.values())
    by_words = kernel is None and similarity.kernel.sample_kind == TEXT
    return _clusters(similarity, p, k, texts, by_words, generator)


def _with_shares(sets: list[Any], kernel: KernelLike, weights: Any) -> tuple[Similarity, Array]:
    """The similarity of the samples and any reference, and the proportions of the samples."""
    samples, reference = (*sets, None)[:2]
    if reference is None:
        similarity = similarity_on_host(kernel, samples, weights)
        p, similarity.weights = similarity.proportions(), None  # a run of rows may have no weight
        return similarity, p
    similarity, n = similarity_with_other(kernel, samples, reference, argument("reference"))
    given = np.ones(n) if weights is None else _checks.sample_weights(weights, n, np.ones(1))
    return similarity, _checks.proportions(given, "weights")


def _clusters(
    similarity: Similarity,
    p: Array,
    k: int | None,
    texts: list[str] | None,
    by_words: bool,
    rng: np.random.Generator,
) -> Clusters:
    """The first n rows are the samples, with proportions p. The other m are the reference."""
    n, m = len(p), similarity.n - len(p)
    if k and k > similarity.n:
        raise InputError(
            argument("k", "-k") + f" is {k:,}, but there are {n + m:,} rows. Lower it."
        )
    _progress.report("Finding clusters")
    # Each set has the same weight, however many rows it has.
    p = np.append(p, np.full(m, 1 / max(m, 1)))
    fitted, weights = _to_fit(p, n, max(_FITTED, 20 * (k or 0)), rng)
    seed = int(rng.integers(2**31))
    counts, words = word_counts(texts) if texts else (None, None)
    points = topics(counts, fitted, seed).__getitem__ if by_words else _points(similarity, rng)
    centers = _centers(points(fitted), weights, k or _default_count(n, m), seed)
    labels, typicality = _assigned(points, similarity.n, centers)
    used, labels = np.unique(labels, return_inverse=True)  # a centre may have got no rows
    shares = np.bincount(labels[:n], p[:n], len(used))
    theirs = np.bincount(labels[n:], p[n:], len(used))
    shortfall = _shortfall(shares, 1 / (p[:n] @ p[:n]), theirs, m) if m else None
    order = np.argsort(-(shares if shortfall is None else shortfall).round(12), kind="stable")
    labels = np.argsort(order)[labels]
    by_typicality = np.lexsort((-typicality.round(6), labels))
    members = np.split(by_typicality, np.cumsum(np.bincount(labels))[:-1])
    firsts = first_copies(similarity)
    return Clusters(
        labels=labels[:n],
        shares=shares[order],
        exemplars=[_typical(rows[(rows < n) & (p[rows] > 0)], firsts) for rows in members],
        keywords=_key_words(counts, words, members) if texts else None,
        reference_labels=labels[n:] if m else None,
        reference_shares=theirs[order] if m else None,
        reference_exemplars=[_typical(r[r >= n], firsts) - n for r in members] if m else None,
        shortfall=None if shortfall is None else shortfall[order],
    )


def _default_count(n: int, m: int) -> int:
    if not m:
        return min(max(round(math.sqrt(n / 2)), 2), _MOST_TO_READ)
    size = min(n, m)
    return max(min(round(4 * math.sqrt(size)), size // 12, _MOST_TO_RANK), 2)


def _to_fit(p: Array, n: int, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows to fit the centres on, and their weights. A large set's are drawn by weight."""
    rows, weights = [], []
    for part in (np.flatnonzero(p[:n]), np.arange(n, len(p))):
        drawn, shares = part, p[part]
        if len(part) > most:
            drawn, times = np.unique(rng.choice(part, most, p=shares), return_counts=True)
            shares = times / most
        rows.append(drawn)
        weights.append(shares)
    return np.concatenate(rows), np.concatenate(weights)


def _points(similarity: Similarity, rng: np.random.Generator) -> Callable[[Array], Array]:
    """A function from rows to their features under the kernel."""
    if isinstance(similarity, Features) and not similarity.sparse and similarity.dim <= _WIDEST:
        return lambda rows: similarity.subset(rows).all_rows(similarity.precision)
    method = "dense" if similarity.n <= 2 * _LANDMARKS else "nystrom"
    features = factor(similarity, method, rng, _LANDMARKS)
    return lambda rows: cast(densify(features.rows(rows)), "float32")


def _centers(x: Array, weights: Array, k: int, seed: int) -> Array:
    with importing:
        from sklearn.cluster import KMeans

    # Rows that differ only by round-off would leave centres without rows.
    along = (x - x[0]) @ np.random.default_rng(0).normal(size=(x.shape[1], 2))
    distinct = len(np.unique(along.round(5), axis=0))
    # A poor start shows most where the clusters are few, and another costs least there.
    # With under 100 centres, a round's time goes to reading the rows.
    starts = int(np.clip(2e9 // (x.size * max(k, 100)), 1, 10))
    model = KMeans(min(k, distinct), n_init=starts, max_iter=60, random_state=seed)
    return model.fit(x, sample_weight=weights * len(x)).cluster_centers_


def _assigned(points: Callable[[Array], Array], n: int, centers: Array) -> tuple[Array, Array]:
    """Each row's nearest centre, and its product with that, which says how typical it is."""
    labels, typicality = np.empty(n, int), np.empty(n)
    half_squares = np.square(centers, dtype="float64").sum(axis=1) / 2
    for part in slices(n, 8192):
        products = points(np.arange(part.start, part.stop)) @ centers.T.astype("float64")
        labels[part] = (products - half_squares).argmax(axis=1)
        typicality[part] = products[np.arange(len(products)), labels[part]]
    return labels, typicality


def _shortfall(shares: Array, n: float, reference_shares: Array, m: int) -> Array:
    """The signed root of the likelihood ratio's statistic, for equal shares in both sets."""
    from scipy.special import rel_entr

    pooled = np.minimum((n * shares + m * reference_shares) / (n + m), 1)

    def deviance(observed: Array) -> Array:
        rest, pooled_rest = np.maximum(1 - observed, 0), np.maximum(1 - pooled, 1e-300)
        return 2 * (rel_entr(observed, pooled) + rel_entr(rest, pooled_rest))

    statistic = n * deviance(shares) + m * deviance(reference_shares)
    return np.sign(reference_shares - shares) * np.sqrt(np.maximum(statistic, 0))


def _typical(rows: Array, firsts: Array) -> Array:
    """The first few of these rows, without copies. ``firsts`` has each row's first copy."""
    return rows[np.sort(np.unique(firsts[rows], return_index=True)[1])[:_EXEMPLARS]]


def _all_texts(sets: Iterable[Bound]) -> list[str] | None:
    """The texts of all these sets in turn, embedded or not. None if one has no texts."""
    texts: list[str] = []
    for call in sets:
        samples, contents = call.data, call.samples
        if contents is not None and contents.kind == TEXT:
            rows = range(len(contents.rows))
            kind, by_row = originals(contents, rows)
            if kind != TEXT or len(by_row) != len(rows):
                return None
            texts += [by_row[row] for row in rows]
        elif contents is None and _tokens.holds_text(samples):
            part = list(np.ravel(samples) if hasattr(samples, "columns") else samples)
            if not all(isinstance(text, str) for text in part):
                return None  # the kernel's error names the row
            texts += part
        else:
            return None
    return texts


def word_counts(texts: list[str]) -> tuple[Array, Array]:
    """A sparse matrix of the texts by their words, in lower case, and the words."""
    with importing:
        from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_words)
    return counter.fit_transform(texts), counter.get_feature_names_out()


def topics(counts: Array, fitted: Array, seed: int) -> Array:
    """Rows of length 1 by latent semantic analysis, with axes from the ``fitted`` rows.

    Plain n-grams would group texts by their commonest words, which say nothing of the subject.
    """
    with importing:
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

    x = TfidfTransformer(sublinear_tf=True).fit_transform(counts).astype("float32")
    x = x[:, np.unique(x[fitted].indices)]
    axes = randomized_svd(x[fitted], min(_TOPICS, len(fitted), x.shape[1]), random_state=seed)[2]
    return normalize(x @ axes.T)


def _key_words(counts: Array, words: Array, members: list[Array]) -> list[list[str]]:
    """For each set of rows, words that are common in it and less so outside."""
    with importing:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    stop_words = ENGLISH_STOP_WORDS | _MORE_STOP_WORDS
    has_word, is_stop_word = counts > 0, np.array([word in stop_words for word in words])
    overall, lists = np.ravel(has_word.sum(axis=0)), []
    for rows in members:
        present, holders = np.unique(has_word[rows].indices, return_counts=True)
        share_here = holders / overall[present]
        lifts = share_here * counts.shape[0] / len(rows)
        is_telling = (lifts > 1.2) & (holders >= min(2, len(rows)))
        # A stop word names a subject only if it is mostly found here, as "top" is in "top up".
        is_telling &= ~is_stop_word[present] | (share_here > 0.75)
        order = np.argsort(-holders * np.log(lifts), kind="stable")
        order = order[is_telling[order]]
        # A lone Latin letter is mostly the end of a contraction, such as the t of didn't.
        whole = (word for word in words[present[order]] if len(word) > 1 or not word.isascii())
        lists.append(list(islice(whole, _KEY_WORDS)))
    return lists


def _words(text: str) -> list[str]:
    """A text's words in lower case. One without any gets the empty word, so as to have a row."""
    tokens = _tokens.tokens(text.casefold())
    return [token for token in tokens if token[0].isalnum()] or [""]

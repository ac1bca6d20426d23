"""Scores of texts. As in ``vendi-score``, the default tokenizer is NLTK's.

``sents`` are the texts, and ``tokenizer`` is a function from a text to its tokens. ``n`` is the
length of the n-grams, or their least and greatest length, and ``ns`` are several lengths. BLEU is
over n-grams of up to 4 tokens, and lower is more diverse.

For embeddings, ``model`` and ``tokenizer`` are those of ``transformers``, with the model on
``device`` already. If ``model`` is None, both are loaded from ``model_path``, a hub name or folder.

>>> ngram_diversity(["a red fox", "a red hen"], [2, 3], str.split)
0.875
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from diversa import metrics
from diversa._core import _checks
from diversa._core._arrays import Array, slices, to_numpy
from diversa._core._errors import InputError, needing, warn
from diversa._core._threads import importing
from diversa.compat import vendi
from diversa.embed import _models
from diversa.kernels import NGram
from diversa.kinds.text import _tokens
from diversa.metrics import _text
from diversa.metrics._text import Tokenizer

_SIMCSE = "princeton-nlp/unsup-simcse-roberta-base"


def get_tokenizer(model: str = "roberta-base") -> Tokenizer:
    """A function from a text to that model's tokens, its special ones included."""
    tokenizer = _models.transformers().AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    return lambda text: tokenizer.convert_ids_to_tokens(tokenizer(text).input_ids)


def sklearn_tokenizer() -> Tokenizer:
    """A function from a text to its words of two or more characters."""
    with importing:
        from sklearn.feature_extraction.text import CountVectorizer

    tokenizer: Tokenizer = CountVectorizer().build_tokenizer()
    return tokenizer


def get_ngrams(
    sents: Iterable[str],
    n: int | tuple[int, int] = 1,
    tokenizer: Tokenizer | None = None,
    return_vectorizer: bool = False,
    lowercase: bool = False,
    **kwargs: Any,
) -> Any:
    """Sparse counts of texts x n-grams. ``kwargs`` go to scikit-learn's ``CountVectorizer``."""
    with importing:
        from sklearn.feature_extraction.text import CountVectorizer

    options = {"token_pattern": None, "ngram_range": n if isinstance(n, tuple) else (n, n)}
    vectorizer = CountVectorizer(
        tokenizer=tokenizer or _nltk(), lowercase=lowercase, **options | kwargs
    )
    counts = vectorizer.fit_transform(sents)
    return (counts, vectorizer) if return_vectorizer else counts


def single_ngram_diversity(
    sents: Iterable[str], n: int, tokenizer: Tokenizer | None = None, **kwargs: Any
) -> float:
    """The number of different n-grams over the number of all."""
    counts = get_ngrams(sents, n, tokenizer, **kwargs)
    return float(counts.shape[1] / counts.sum())


def ngram_diversity(
    sents: Sequence[str],
    ns: Sequence[int] = [1, 2, 3, 4],
    tokenizer: Tokenizer | None = None,
    **kwargs: Any,
) -> float:
    """The mean of ``single_ngram_diversity`` over the orders."""
    tokenizer = tokenizer or _nltk()
    return float(np.mean([single_ngram_diversity(sents, n, tokenizer, **kwargs) for n in ns]))


def bleu(hyps: Sequence[Any], refs: Sequence[Any], tokenizer: Tokenizer | None = None) -> float:
    """The mean BLEU of the hypotheses against all the references, as strings or token lists."""
    hyps = _tokens.texts(hyps, "hyps", tokenized=True)
    refs = _tokens.texts(refs, "refs", tokenized=True)
    if tokenizer is None and any(isinstance(text, str) for text in hyps + refs):
        tokenizer = _nltk()
    words = _text.corpus(hyps + refs, tokenizer, 4)
    counts = list(words.counts())
    return float(_against(counts, words.lengths, slice(len(hyps)), slice(len(hyps), None)).mean())


def self_bleu(sents: Sequence[str], tokenizer: Tokenizer) -> float:
    """The mean BLEU of each text against all the others together."""
    return metrics.self_bleu(sents, tokenizer=tokenizer)


def pairwise_bleu(sents: Sequence[str], tokenizer: Tokenizer) -> float:
    """The mean BLEU of each text against each other one."""
    words = _text.corpus(sents, tokenizer, 4)
    counts, n = list(words.counts()), len(words.lengths)
    if n < 2:
        raise InputError("sents has one text, so there are no pairs. Pass two or more.")
    scores = (_against(counts, words.lengths, slice(n), slice(j, j + 1)) for j in range(n))
    return float(np.mean([np.delete(row, j).mean() for j, row in enumerate(scores)]))


def ngram_vendi_score(
    sents: Sequence[str],
    ns: Sequence[int] = [1, 2, 3, 4],
    tokenizer: Tokenizer | None = None,
    **kwargs: Any,
) -> float:
    """The Vendi score under the n-gram kernel. Of the vectorizer's options, ``lowercase`` works."""
    texts = _tokens.texts(sents, "sents")
    texts = [text.lower() for text in texts] if kwargs.pop("lowercase", False) else texts
    if kwargs:
        raise InputError(f"{', '.join(kwargs)} would have no effect. Do that in the tokenizer.")
    return vendi._exact(NGram(ns).of_tokens(map(tokenizer or _nltk(), texts), len(texts), None))


def get_embeddings(
    sents: Sequence[str],
    model: Any = None,
    tokenizer: Any = None,
    batch_size: int = 16,
    device: Any = "cpu",
    model_path: str = _SIMCSE,
) -> Array:
    """A ``transformers`` model's pooler output, or else its first token, on up to 512 tokens."""
    texts, library = _tokens.texts(sents, "sents"), _models.transformers()
    device = _checks.device(device)
    if model is None:
        model, report = library.AutoModel.from_pretrained(
            model_path, trust_remote_code=False, output_loading_info=True
        )
        _models.check_weights(model_path, report["missing_keys"], unused=("pooler",))
        if report["missing_keys"]:
            model.pooler = None  # its weights were drawn at random
        model.to(device)
        tokenizer = library.AutoTokenizer.from_pretrained(model_path, trust_remote_code=False)
        _models.check_tokenizer(model_path, tokenizer)
    if tokenizer is None:
        raise InputError("model is given without its tokenizer. Pass both.")
    rows = []
    with _models.evaluating(model):
        for part in slices(len(texts), batch_size):
            inputs = tokenizer(
                texts[part], return_tensors="pt", padding=True, truncation=True, max_length=512
            )
            output = model(**{name: value.to(device) for name, value in inputs.items()})
            pooled = getattr(output, "pooler_output", None)
            rows.append(to_numpy(output.last_hidden_state[:, 0] if pooled is None else pooled))
    return np.concatenate(rows)


def embedding_vendi_score(
    sents: Sequence[str],
    model: Any = None,
    tokenizer: Any = None,
    batch_size: int = 16,
    device: Any = "cpu",
    model_path: str = _SIMCSE,
) -> float:
    """The cosine Vendi score of ``get_embeddings``."""
    return vendi.score_X(get_embeddings(sents, model, tokenizer, batch_size, device, model_path))


def _against(counts: list[Array], lengths: Array, hyps: slice, refs: slice) -> Array:
    """The BLEU of each of the texts ``hyps``, against the texts ``refs``."""

    def matches(grams: Array) -> Array:
        counts, highest = grams[hyps], grams[refs].max(axis=0).toarray().ravel()
        return _text.row_sums(counts, np.minimum(counts.data, highest[counts.indices]))

    padded = np.concatenate([[-np.inf], np.sort(lengths[refs]), [np.inf]])
    at = np.searchsorted(padded, lengths[hyps])
    nearest = _text.closest(lengths[hyps], padded[at - 1], padded[at])
    return _text.bleu(map(matches, counts), lengths[hyps], nearest)


def _nltk() -> Tokenizer:
    with needing("nltk", "pip install nltk (or pass tokenizer=)"):
        from nltk.tokenize import word_tokenize

    tokenizer: Tokenizer = word_tokenize
    try:
        tokenizer("Two. Sentences.")
    except LookupError:
        warn(
            "NLTK's sentence splitter is not installed, so a full stop inside a text stays with "
            "its word. For the tokens of vendi-score, run: python -m nltk.downloader punkt_tab",
            UserWarning,
        )
        return partial(word_tokenize, preserve_line=True)
    return tokenizer

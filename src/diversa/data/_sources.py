"""From what a user passes as a source to a list of shards."""

import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from diversa._core._errors import InputError
from diversa.data._reading import listing, naming
from diversa.data._remote import (
    Address,
    concealed,
    expanded,
    file_name,
    files_in,
    first_bytes,
    is_url,
    whole,
)


class InMemory(str):
    """An Arrow table, which stands among the paths under a name for messages."""

    table: Any


class Partition(Address):
    """The path of a Parquet file whose folders, such as ``year=2024``, stand for columns."""

    #: An Arrow scalar for each of those columns.
    partition_keys: dict[str, Any]


def _partition(path: str, keys: dict[str, Any]) -> Partition:
    partition = Partition(path)
    partition.whole, partition.partition_keys = whole(path), keys
    return partition


def absolute(path: str) -> str:
    """The same shard, from any working folder."""
    if is_url(path):
        return path
    found = os.path.abspath(path)
    return _partition(found, path.partition_keys) if isinstance(path, Partition) else found


def sources_of(source: Any) -> list[str]:
    """Patterns, folders of Parquet and saved Hugging Face datasets stand for their files."""
    parts = source if isinstance(source, list | tuple) else [source]
    if not parts:
        raise InputError("the list of sources is empty. Pass at least one path or table.")
    paths: list[str] = []
    for part in parts:
        if isinstance(part, InMemory | Partition):
            paths.append(part)
        elif isinstance(part, str | os.PathLike):
            given = concealed(os.fsdecode(part))
            for path in expanded([given]):
                # Asking of each match whether it is a folder would take a request each.
                is_known_file = is_url(path) and path != given and file_name(path)[-1] != "/"
                paths += [path] if is_known_file else _files_of(path)
        else:
            paths.append(_in_memory(part))
    return [path for path in paths if not _is_cache(path)] or paths


def _files_of(path: str) -> list[str]:
    """``save_to_disk`` lists a dataset's files, in their order."""
    if is_url(path):
        return _remote_files(path)
    folder = Path(path)
    if os.path.isfile(folder / "dataset_dict.json"):
        splits = sorted(str(state.parent) for state in folder.glob("*/state.json"))
        raise InputError(f"{path} holds the splits of a dataset. Pass one: {listing(splits)}.")
    if not all(os.path.isfile(folder / name) for name in ("state.json", "dataset_info.json")):
        # A Delta table keeps the files of its earlier versions too.
        if not os.path.isdir(path) or os.path.isdir(folder / "_delta_log"):
            return [path]
        with naming(path):
            return _partitions(_data_files(path, [])) or [path]
    with naming(path):
        try:
            listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
            return [str(folder / entry["filename"]) for entry in listed]
        except (ValueError, LookupError, TypeError):
            raise EOFError from None


def _remote_files(url: str) -> list[str]:
    found = None
    with suppress(InputError):  # a cluster's workers may see what this machine cannot
        found = files_in(url)
    if found is None:
        return [url]
    with naming(url):
        if any(name.startswith("_delta_log/") for name in found):
            raise InputError("it is a Delta table, with old versions' files. Export it as Parquet.")
        listed = sorted((name.split("/"), file) for name, file in found.items())
        files = [(steps[:-1], file) for steps, file in listed if not any(map(_is_marker, steps))]
        if partitions := _partitions(files):
            return partitions
        if not files:
            raise InputError("it is a folder with no files. Check the path.")
        link = file_name(url)
        suffixes = Counter(Path(file_name(file)).suffix for _, file in files).most_common(4)
        patterns = [url.replace(link, f"{link.rstrip('/')}/**/*{end}", 1) for end, _ in suffixes]
        raise InputError(
            "a remote folder is read only if it is all Parquet. Pass the files that you want by "
            f"patterns, such as {shlex.join(patterns)}."
        )


def _partitions(files: Iterable[tuple[list[str], str]]) -> list[str]:
    """The files of a folder as Hive, Spark and Dask write it. Any other folder has none.

    Each file comes with the names of the folders that lead to it.
    """
    keys: dict[str, dict[str, str]] = {}
    for steps, path in files:
        folders = [name.partition("=") for name in steps]
        if not all(is_key for _, is_key, _ in folders) or not _is_parquet(path):
            return []
        keys[path] = {unquote(name): unquote(value) for name, _, value in folders}
    names = dict.fromkeys(name for of_file in keys.values() for name in of_file)
    columns = {name: _typed([of_file.get(name) for of_file in keys.values()]) for name in names}
    return [
        _partition(path, {name: column[i] for name, column in columns.items()})
        for i, path in enumerate(keys)
    ]


def _data_files(folder: str, steps: list[str]) -> Iterator[tuple[list[str], str]]:
    for name in sorted(os.listdir(folder)):
        if not _is_marker(name):
            path = os.path.join(folder, name)
            yield from _data_files(path, [*steps, name]) if os.path.isdir(path) else [(steps, path)]


def _is_marker(name: str) -> bool:
    """Such as ``_SUCCESS``, or a checksum."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_parquet(path: str) -> bool:
    """Hive's own files have no extension."""
    if suffix := Path(file_name(path)).suffix.lower():
        return suffix in (".parquet", ".pq")
    if not os.path.isfile(path):
        return is_url(path) and first_bytes(path, 4) == b"PAR1"
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _typed(spellings: list[str | None]) -> Any:
    """Integers only where no spelling is lost, so that 007 stays as it is."""
    import pyarrow as pa

    values = [None if value == "__HIVE_DEFAULT_PARTITION__" else value for value in spellings]
    are_integers = all(v is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", v) for v in values)
    return pa.array(values, pa.string()).cast(pa.int64() if are_integers else pa.string())


def _is_cache(path: str) -> bool:
    """``Dataset.map`` leaves copies of the rows beside a dataset, where a pattern finds them."""
    folder, name = os.path.split(path)
    is_named_so = re.fullmatch(r"cache-\w+\.arrow", name) is not None
    return is_named_so and os.path.isfile(os.path.join(folder, "dataset_info.json"))


def _in_memory(data: Any) -> InMemory:
    import pyarrow as pa

    source = InMemory(f"the {type(data).__name__}")
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):  # Dask's
        data = data.compute()
    library = type(data).__module__.partition(".")[0]
    if library == "datasets" and isinstance(data, dict):
        raise InputError(f"{source} holds the splits of a dataset. Pass one: {listing([*data])}.")
    if library in ("pandas", "polars") and hasattr(data, "to_frame"):
        # A column with an empty name would be taken for an index.
        data = data.to_frame() if str(data.name) else data.to_frame("0")
    try:
        if library == "datasets" and hasattr(data, "num_rows"):
            source.table = data.with_format("arrow")[:]  # with its filters and shuffles applied
        elif library == "pandas" or hasattr(data, "__arrow_c_stream__"):
            source.table = pa.table(data)
        else:
            raise InputError(
                f"{source} is no source. Pass a path, a URL, a list of paths, or a pandas, polars, "
                "Arrow or Hugging Face table in memory. Arrays and lists of texts need no reading."
            )
    except InputError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))[:300]
        raise InputError(
            f"{source} cannot be read as a table ({cause}). Give each column one name and one type."
        ) from None
    return source

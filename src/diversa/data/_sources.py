"""From what a user passes as a source to a list of shards."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from diversa._core._errors import InputError
from diversa.data._reading import listing, naming
from diversa.data._remote import expanded


class InMemory(str):
    """An Arrow table, which stands among the paths under a name for messages."""

    table: Any


class Partition(str):
    """The path of a Parquet file whose folders, such as ``year=2024``, stand for columns."""

    #: An Arrow scalar for each of those columns.
    partition_keys: dict[str, Any]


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
            paths += [file for path in expanded([os.fsdecode(part)]) for file in _files_of(path)]
        else:
            paths.append(_in_memory(part))
    return [path for path in paths if not _is_cache(path)] or paths


def _files_of(path: str) -> list[str]:
    """``save_to_disk`` lists a dataset's files, in their order."""
    folder = Path(path)
    if os.path.isfile(folder / "dataset_dict.json"):
        splits = sorted(str(state.parent) for state in folder.glob("*/state.json"))
        raise InputError(f"{path} holds the splits of a dataset. Pass one: {listing(splits)}.")
    if not all(os.path.isfile(folder / name) for name in ("state.json", "dataset_info.json")):
        return [*_partitions(path)] or [path]
    with naming(path):
        try:
            listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
            return [str(folder / entry["filename"]) for entry in listed]
        except (ValueError, LookupError, TypeError):
            raise EOFError from None


def _partitions(root: str) -> list[Partition]:
    """The files of a folder as Hive, Spark and Dask write it. Any other folder has none."""
    # A Delta table keeps the files of its earlier versions too.
    if not os.path.isdir(root) or os.path.isdir(os.path.join(root, "_delta_log")):
        return []
    keys: dict[Partition, dict[str, str]] = {}
    with naming(root):
        for path in _data_files(root):
            folders = [name.partition("=") for name in Path(path).relative_to(root).parts[:-1]]
            if not all(is_key for _, is_key, _ in folders) or not _is_parquet(path):
                return []
            keys[Partition(path)] = {unquote(name): unquote(value) for name, _, value in folders}
    names = dict.fromkeys(name for of_file in keys.values() for name in of_file)
    columns = {name: _typed([of_file.get(name) for of_file in keys.values()]) for name in names}
    for i, partition in enumerate(keys):
        partition.partition_keys = {name: column[i] for name, column in columns.items()}
    return list(keys)


def _data_files(folder: str) -> Iterator[str]:
    """Sorted, and without markers and checksums such as ``_SUCCESS``."""
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or (name.startswith("_") and "=" not in name):
            continue
        path = os.path.join(folder, name)
        yield from _data_files(path) if os.path.isdir(path) else [path]


def _is_parquet(path: str) -> bool:
    """Hive's own files have no extension."""
    if (suffix := Path(path).suffix.lower()) or not os.path.isfile(path):
        return suffix in (".parquet", ".pq")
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

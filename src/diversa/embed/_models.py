"""Finding a model's files, and making sure that loading them runs no code."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from diversa._core import _progress
from diversa._core._errors import InputError, Message, message, needing

INSTALL = "pip install sentence-transformers"
SAFELY = {"trust_remote_code": False, "local_files_only": True, "use_safetensors": True}
TEXT_OWNER = "sentence-transformers"
SETTINGS = ("*.json", "*.txt", "*.model", "*.jinja")
_FILES = (*SETTINGS, "*.safetensors")
_EXPORTS = ("onnx/*", "openvino/*", "coreml/*")
# In the hub's cache, a folder is named for its commit, and a large file links to its SHA-256.
_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{40})")
_BLOB = re.compile(r".*/blobs/([0-9a-f]{64})")


class Model(NamedTuple):
    name: str
    folder: str
    #: Of the hub, where that is known.
    commit: str | None

    def provenance(self, preprocessing: dict[str, Any]) -> dict[str, Any]:
        """The digest tells a copy of the folder, and the commit a download with other extras."""
        files = digest(self.hashes())
        names = {"model": self.name, "revision": self.commit or files, "digest": files}
        return names | {"preprocessing": preprocessing}

    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each file of weights or settings, by its path in the folder."""
        folder = Path(self.folder)
        paths = {path.relative_to(folder) for pattern in _FILES for path in folder.rglob(pattern)}
        shown = (path for path in paths if not any(part.startswith(".") for part in path.parts))
        return {path.as_posix(): _cached_sha256(folder / path) for path in shown}


def transformers() -> Any:
    with needing("torch", INSTALL), needing("transformers", INSTALL):
        import torch  # noqa: F401
        import transformers

    return transformers


def named(name: str) -> Message:
    """A model as the subject of a sentence."""
    return Message(f"the model {name}", f"--embed {name}")


def incomplete(name: str, part: str) -> InputError:
    return InputError(named(name) + f" lacks {part}. Copy or download the whole model again.")


def check_weights(name: str, missing: Iterable[str], unused: Collection[str] = ()) -> None:
    """Refuse missing weights, which transformers draws at random, except in ``unused`` layers."""
    needed = [key for key in missing if not any(layer in key for layer in unused)]
    if needed:
        raise incomplete(name, f"some of its weights, such as {min(needed)}")


def check_tokenizer(name: str, tokenizer: Any) -> None:
    """Refuse the tokenizer that transformers makes without its files, which knows no word."""
    special = getattr(tokenizer, "added_tokens_decoder", None)
    # An empty SentencePiece vocabulary still has its mark for a space.
    if special is not None and len(tokenizer) - len(special) <= 1:
        raise incomplete(name, "its tokenizer")


def locate(name: str, revision: str | None, owner: str = "") -> Model:
    """A model's folder, fetched from the hub if need be. ``owner`` is tried before a bare name."""
    names = [name] if "/" in name or not owner else [f"{owner}/{name}", name]
    model = in_folder(name, revision) or download(names, revision, _FILES, _EXPORTS)
    _refuse_code(model)
    return model


def in_folder(name: str, revision: str | None) -> Model | None:
    """The model in the folder of this name, if there is such a folder."""
    if not os.path.isdir(folder := os.path.expanduser(name)):
        return None
    if revision is not None:
        raise InputError(
            named(name) + message(" is a folder, which has no revisions. Drop {--revision}.")
        )
    path = Path(folder).resolve()
    if cached := _SNAPSHOT.fullmatch(path.as_posix()):
        return Model(cached[1].replace("--", "/"), folder, cached[2])
    return Model(path.name, folder, None)


def download(
    names: list[str], revision: str | None, patterns: Iterable[str], ignored: Iterable[str] = ()
) -> Model:
    """The files that fit these patterns, from the first of the names that the hub has."""
    _progress.report("Fetching the model")
    with needing("huggingface_hub", INSTALL):
        from huggingface_hub import snapshot_download

    files: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": list(ignored)}
    for name in names:
        try:
            with _quiet_hub():
                folder = snapshot_download(name, revision=revision, **files)
        except Exception as error:  # the hub client passes on those of its HTTP library
            reason = _first_line(error)
        else:
            return Model(name, str(folder), os.path.basename(folder))
    raise InputError(
        named(names[-1]) + " is no folder, and could not be fetched from the Hugging Face Hub "
        f"({reason}). Check the name and the connection."
    )


def digest(hashes: Mapping[str, str]) -> str:
    whole = hashlib.sha256()
    for path in sorted(hashes, key=Path):
        whole.update(path.encode() + bytes.fromhex(hashes[path]))
    return f"sha256:{whole.hexdigest()}"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cached_sha256(path: Path) -> str:
    """It trusts the name that a file links to, so it must not decide what is safe to run."""
    blob = _BLOB.fullmatch(path.resolve().as_posix())
    return blob[1] if blob else sha256(path)


def _refuse_code(model: Model) -> None:
    """Refuse pickled weights, and classes of the model's own, which a loader may import."""
    folder = Path(model.folder)
    pickled = [
        p for p in folder.rglob("pytorch_model*.bin") if not any(p.parent.glob("*.safetensors"))
    ]
    if pickled or not any(folder.rglob("*.safetensors")):
        raise InputError(
            named(model.name) + " has no safetensors weights, and pickled ones are never opened. "
            "If you trust it, load it in Python and save it again with save_pretrained."
        )
    for path in (p for name in ("modules.json", "*config.json") for p in folder.rglob(name)):
        try:
            settings = json.loads(path.read_bytes())
        except ValueError:
            raise InputError(
                named(model.name) + f": its {path.name} is damaged. Copy or download it again."
            ) from None
        for name in _imports(settings, path.name == "modules.json"):
            if not name.startswith(("sentence_transformers.", "torch.nn.")):
                raise InputError(
                    named(model.name)
                    + f" needs code of its own ({name}), which is never run. "
                    + "Embed with it yourself, and "
                    + Message("score those vectors.", "pass the result with --embeddings.")
                )


def _imports(settings: Any, is_modules: bool) -> list[str]:
    """The dotted names of the classes that one of a model's JSON files asks for."""
    if is_modules and isinstance(settings, list):
        return [str(module.get("type")) for module in settings if isinstance(module, dict)]
    if not isinstance(settings, dict):
        return []
    classes = [settings.get(key) for key in ("activation_function", "tokenizer_class")]
    if isinstance(settings.get("types"), dict):
        classes += settings["types"].values()
    # Built-in classes could load such a model, but they might not compute what its own code does.
    classes.append((settings.get("auto_map") or {}).get("AutoModel"))
    return [name for name in classes if isinstance(name, str) and "." in name]


@contextmanager
def loading(model: Model, kind: str) -> Iterator[None]:
    """Load or run a model quietly. However that fails, the error is an InputError."""
    import torch

    try:
        # Loading draws random weights for the layers that are not used.
        with _quiet(), torch.random.fork_rng(devices=[]):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each architecture has its own ways to fail
        raise InputError(
            named(model.name) + f" does not work as a model for {kind}: {_first_line(error)}"
        ) from None


@contextmanager
def _quiet() -> Iterator[None]:
    logging = transformers().utils.logging
    with ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()  # the hub's too
        logging.set_verbosity_error()
        yield


@contextmanager
def _quiet_hub() -> Iterator[None]:
    from huggingface_hub import utils

    hub: Any = utils
    with ExitStack() as stack:
        if not hub.are_progress_bars_disabled():
            stack.callback(hub.enable_progress_bars)
            hub.disable_progress_bars()
        yield


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Switch off dropout and batch statistics, which would make an embedding vary by chance."""
    import torch

    with ExitStack() as stack:
        # The flags are set directly: an overridden train() may change weights, as LoRA's does.
        for module in model.modules() if isinstance(model, torch.nn.Module) else ():
            stack.callback(setattr, module, "training", module.training)
            module.training = False
        stack.enter_context(torch.no_grad())
        yield

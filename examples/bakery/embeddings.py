"""A real embedding model that runs on this computer, so that the bot needs no API key."""

from pathlib import Path

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import constants, snapshot_download, try_to_load_from_cache
from langchain_core.embeddings import Embeddings

MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = "onnx/model.onnx"
FILES = [
    WEIGHTS,
    "config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]

TextEmbedding.add_custom_model(
    MODEL,
    pooling=PoolingType.MEAN,
    normalization=True,
    sources=ModelSource(hf=MODEL),
    dim=384,
    model_file=WEIGHTS,
)


class ModelUnavailableError(RuntimeError):
    """The model is not cached and could not be downloaded. The message says what to do."""


class LocalEmbeddings(Embeddings):
    """all-MiniLM-L6-v2, for English. Vectors have length 1, so a dot product is a cosine.

    The first use downloads 90 MB into the Hugging Face cache (`~/.cache/huggingface`, or
    `HF_HOME`). Later uses make no network request.

    Args:
        threads: How many threads the model may use. By default, one a core.

    Raises:
        ModelUnavailableError: If the model is not cached and cannot be downloaded.
    """

    def __init__(self, *, threads: int | None = None) -> None:
        self._model = TextEmbedding(
            MODEL,
            cache_dir=constants.HF_HUB_CACHE,
            specific_model_path=_cached_folder() or _download(),
            threads=threads,
        )

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [vector.tolist() for vector in self._model.embed(texts, batch_size=32)]

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


def _cached_folder() -> str | None:
    paths = [try_to_load_from_cache(MODEL, name) for name in FILES]
    found = [path for path in paths if isinstance(path, str)]
    return str(Path(found[-1]).parent) if found == paths else None


def _download() -> str:
    # Left to itself, fastembed logs errors and sleeps for twelve seconds before it gives up.
    advice = (
        f"Could not download the embedding model {MODEL} (90 MB, needed once). Check that "
        f"{constants.ENDPOINT} can be reached and that HF_HUB_OFFLINE is not set, or set "
        "HF_ENDPOINT to a mirror, or copy the model's folder from another computer into "
        f"{constants.HF_HUB_CACHE}. Then try again."
    )
    try:
        snapshot_download(MODEL, allow_patterns=FILES)
    except Exception as error:  # the hub, its HTTP client and the disk share no base class
        raise ModelUnavailableError(advice) from error
    if folder := _cached_folder():
        return folder
    raise ModelUnavailableError(advice)  # with no network, half a download is returned as it is

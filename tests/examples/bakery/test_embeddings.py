import numpy as np
import pytest
from huggingface_hub import constants

from examples.bakery import embeddings


def test_a_model_that_cannot_be_downloaded_gives_one_error_with_advice(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(embeddings.ModelUnavailableError, match="HF_ENDPOINT") as raised:
        embeddings.LocalEmbeddings()
    assert str(tmp_path) in str(raised.value)


def test_a_cached_model_is_loaded_without_a_download(monkeypatch):
    embeddings.LocalEmbeddings()
    monkeypatch.delattr(embeddings, "snapshot_download")
    cake, pastry, tax = embeddings.LocalEmbeddings().embed_documents(["cake", "pastry", "tax"])
    assert np.dot(cake, cake) == pytest.approx(1)
    assert np.dot(cake, pastry) > np.dot(cake, tax)

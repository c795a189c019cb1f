"""Text that needs no download."""

from collections import Counter
from pydoc_data.topics import topics

import torch
from torch.utils.data import TensorDataset


def tokens(length: int = 32, test_rows: int = 8) -> tuple[TensorDataset, TensorDataset]:
    """The text behind Python's `help()`, with a token for each word. The last rows are the test set."""
    words = " ".join(dict.fromkeys(topics.values())).split()
    ids = {word: id for id, (word, _) in enumerate(Counter(words).most_common())}
    rows = torch.tensor([ids[word] for word in words]).unfold(0, length, length)
    return TensorDataset(rows[:-test_rows]), TensorDataset(rows[-test_rows:])

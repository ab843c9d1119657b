"""BERT's tokenizer, built from a vocab.txt by the optional `tokenizers` library."""

from pathlib import Path
from typing import Any

from scalebench.errors import UsageError
from scalebench.workloads.readers import files

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")


def load(path: Path) -> tuple[Any, dict[str, int]]:
    """The tokenizer, which adds no special tokens, and the vocabulary."""
    try:
        from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
    except ImportError as error:
        raise UsageError(
            "Reading SQuAD needs the tokenizers library, which is not installed.",
            "Install it: pip install tokenizers",
        ) from error
    # A token's id is its line, so blank lines count, and only a line feed ends one.
    lines = files.read_text(path).rstrip(" \t\n").split("\n")
    vocabulary = {line.strip(" \t"): number for number, line in enumerate(lines)}
    if missing := [token for token in SPECIAL_TOKENS if token not in vocabulary]:
        raise UsageError(
            f"{path} is not a BERT vocabulary: it lacks {', '.join(missing)}.",
            "Use the vocab.txt of a BERT model, which has one token on each line.",
        )
    cased = any(token.isascii() and token[:1].isupper() for token in vocabulary)
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=not cased)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer, vocabulary

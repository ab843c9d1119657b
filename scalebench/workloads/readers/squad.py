"""Questions and answer spans in SQuAD's JSON format, versions 1.1 and 2.0."""

import math
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor
from torch.utils.data import Dataset

from scalebench.errors import UsageError
from scalebench.workloads.readers import files, wordpiece

LAYOUT = "a SQuAD JSON file, or its folder, with BERT's vocab.txt beside it"
MAX_QUESTION_TOKENS = 64
WINDOW_STRIDE = 128


class Answer(msgspec.Struct):
    text: str
    answer_start: int


class Question(msgspec.Struct):
    question: str
    answers: list[Answer] = []


class Paragraph(msgspec.Struct):
    context: str
    qas: list[Question]


class Article(msgspec.Struct):
    paragraphs: list[Paragraph]


class Document(msgspec.Struct):
    data: list[Article]


class Example(NamedTuple):
    question: str
    context: str
    start: int
    end: int
    """The answer's characters in the context; an empty range if there is no answer."""


class Squad(Dataset):
    """One sample for each question, tokenised as it is read."""

    def __init__(self, path: Path, vocab: Path | None, length: int) -> None:
        files.require(path, LAYOUT, folder=False)
        path = _find(path) if path.is_dir() else path
        self.examples = read(path)
        vocab = vocab or path.parent
        vocab = vocab / "vocab.txt" if vocab.is_dir() else vocab
        if not vocab.is_file():
            raise UsageError(
                f"There is no vocabulary at {vocab}.",
                "Put BERT's vocab.txt there, or name it with --set vocab=PATH.",
            )
        self.tokenizer, ids = wordpiece.load(vocab)
        self.pad, self.cls, self.sep = ids["[PAD]"], ids["[CLS]"], ids["[SEP]"]
        self.vocab_size = max(ids.values()) + 1
        self.length = length

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        question, context, start, end = self.examples[index]
        asked = self.tokenizer.encode(question).ids[: min(MAX_QUESTION_TOKENS, self.length // 2)]
        lead, passage = [self.cls, *asked, self.sep], self.tokenizer.encode(context)
        answer = [i for i, (a, b) in enumerate(passage.offsets) if a < end and b > start]
        room = self.length - len(lead) - 1

        # With no answer in the window, both ends point at [CLS].
        first, span = 0, [0, 0]
        if answer and len(answer) <= room:
            # The first of BERT's sliding windows that holds the whole answer.
            overshoot = max(0, answer[-1] + 1 - room)
            first = min(math.ceil(overshoot / WINDOW_STRIDE) * WINDOW_STRIDE, answer[0])
            span = [len(lead) + position - first for position in (answer[0], answer[-1])]
        tokens = [*lead, *passage.ids[first : first + room], self.sep]
        positions = torch.arange(self.length)
        mask = positions < len(tokens)
        return {
            "tokens": torch.tensor(tokens + [self.pad] * (self.length - len(tokens))),
            "segments": (mask & (positions >= len(lead))).long(),
            "mask": mask,
            "span": torch.tensor(span),
        }


def _find(folder: Path) -> Path:
    # A model's folder, where vocab.txt comes from, has JSON files of its own.
    strays = ("config", "tokenizer", "special_tokens")
    names = [(entry.name.lower(), entry.path) for entry in files.entries(folder)]
    found = [path for name, path in names if name.endswith(".json") and not name.startswith(strays)]
    if document := files.only_json(found, folder, "the questions"):
        return document
    raise UsageError(f"{folder} holds no JSON file of questions.", f"Give --data {LAYOUT}.")


def read(path: Path) -> list[Example]:
    examples = []
    for a, article in enumerate(files.read_json(path, Document, "a SQuAD file").data):
        for p, paragraph in enumerate(article.paragraphs):
            for q, question in enumerate(paragraph.qas):
                answer = question.answers[0] if question.answers else Answer("", 0)
                start = _start(answer, paragraph.context)
                if start < 0:
                    raise UsageError(
                        f"{path}, data[{a}].paragraphs[{p}].qas[{q}]: "
                        f"the answer {answer.text[:60]!r} is not in its context.",
                        "Correct the question or remove it.",
                    )
                end = start + len(answer.text.strip())
                examples.append(Example(question.question, paragraph.context, start, end))
    if not examples:
        raise UsageError(f"{path} holds no questions.", f"Give --data {LAYOUT}.")
    return examples


def _start(answer: Answer, context: str) -> int:
    """Offsets drift when a file is translated or edited, so the nearest occurrence is taken."""
    text, stated = answer.text.strip(), max(answer.answer_start, 0)
    around = (context.find(text, stated), context.rfind(text, 0, stated + len(text)))
    return min((at for at in around if at >= 0), key=lambda at: abs(at - stated), default=-1)

import json
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalebench.errors import ScalebenchError, UsageError
from scalebench.workloads.readers.squad import Squad
from scalebench.workloads.readers.token_files import SURVEYED_TOKENS, TokenFiles
from tests.workloads.harness import build, first_batch, save_text, without_gradient

VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "who", "?", "the", "cafe", "cat", "##s", "sat"]


def squad(folder, context, answers, encoding="utf-8"):
    questions = [{"id": 1, "question": "Who?", "answers": answers}]
    document = {"data": [{"paragraphs": [{"context": context, "qas": questions}]}]}
    save_text(folder / "vocab.txt", "\r\n".join(VOCAB) + "\r\n", encoding)
    return save_text(folder / "train-v2.0.json", json.dumps(document, ensure_ascii=False), encoding)


def words(tokens):
    return " ".join(VOCAB[token] for token in tokens)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("stated_start", [9, "9", 7])
def test_a_question_becomes_berts_input(tmp_path, encoding, stated_start):
    squad(tmp_path, "The Café cats sat", [{"text": "cats", "answer_start": stated_start}], encoding)
    for stray in ("dev-v2.0.json", "config.json"):
        save_text(tmp_path / stray, "{}")
    sample = pickle.loads(pickle.dumps(Squad(tmp_path, None, 12)))[0]
    assert words(sample["tokens"]) == "[CLS] who ? [SEP] the cafe cat ##s sat [SEP] [PAD] [PAD]"
    assert sample["segments"].tolist() == [0] * 4 + [1] * 6 + [0] * 2
    assert sample["mask"].sum() == 10
    assert sample["span"].tolist() == [6, 7]


@given(st.integers(0, 400), st.integers(0, 400), st.integers(8, 384))
def test_the_window_always_holds_the_answer(tmp_path_factory, before, after, length):
    answer = {"text": "cats", "answer_start": 4 * before}
    folder = tmp_path_factory.getbasetemp() / "squad"
    path = squad(folder, "the " * before + "cats" + " sat" * after, [answer])
    sample = Squad(path, None, length)[0]
    start, end = sample["span"]
    assert len(sample["tokens"]) == length
    assert words(sample["tokens"][start : end + 1]) == "cat ##s"


def test_bert_trains_on_a_question_with_no_answer(tmp_path):
    path = squad(tmp_path, "the cat sat", [])
    vocab = (tmp_path / "vocab.txt").rename(tmp_path / "elsewhere.txt")
    workload = build("bert_base", data=path, vocab=vocab, layers=1, vocab_size=2)
    batch = first_batch(workload, 1)
    workload.loss(workload.model, batch).backward()
    assert batch["span"].tolist() == [[0, 0]]
    assert without_gradient(workload.model) == []


def test_squad_problems_are_explained(tmp_path, monkeypatch):
    path = squad(tmp_path, "the cat", [{"text": "dog", "answer_start": 4}])
    with pytest.raises(UsageError, match=r"qas\[0\].*'dog'"):
        Squad(path, None, 16)
    squad(tmp_path, "the cat", [{"text": "cat"}])
    with pytest.raises(UsageError, match=r"answer_start.*answers\[0\]"):
        Squad(path, None, 16)
    squad(tmp_path, "the cat", [])
    with pytest.raises(UsageError, match="--set vocab=PATH"):
        Squad(path, tmp_path / "none.txt", 16)
    with pytest.raises(UsageError, match="not a BERT vocabulary"):
        Squad(path, path, 16)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UsageError, match="pip install tokenizers"):
        Squad(path, None, 16)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=3), st.integers(1, 8))
def test_shards_are_cut_into_whole_sequences(tmp_path_factory, sizes, length):
    folder, expected = tmp_path_factory.mktemp("shards"), []
    for number, size in enumerate([*sizes, 9]):
        tokens = np.arange(size, dtype=np.uint16) + 100 * (number + 1)
        tokens.tofile(folder / f"train_{number}.bin")
        expected += [tokens[i : i + length + 1].tolist() for i in range(0, size - length, length)]
    save_text(folder / "val.bin", "left out")
    data = TokenFiles(folder, length, 1000, "uint16")
    assert [data[i].tolist() for i in range(len(data))] == expected


def test_token_formats_give_the_same_samples(tmp_path):
    tokens = np.arange(100, 140)
    header = np.zeros(256, np.int32)
    header[:3] = 20240520, 1, len(tokens)
    (tmp_path / "llmc.BIN").write_bytes(header.tobytes() + tokens.astype(np.uint16).tobytes())
    tokens.astype(np.uint32).tofile(tmp_path / "wide.bin")
    np.save(tmp_path / "rows.npy", tokens.reshape(4, 10))
    for name, dtype in (("llmc.BIN", "uint16"), ("wide.bin", "uint32"), ("rows.npy", "uint16")):
        settings = {"token_dtype": dtype, "seq_len": 8, "layers": 1, "vocab_size": 200}
        workload = build("gpt2", data=tmp_path / name, **settings)
        assert len(workload.data) == 4
        assert workload.data[1].tolist() == list(range(108, 117))
        assert workload.loss(workload.model, first_batch(workload)).isfinite()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", np.arange(100, 140, dtype=np.uint32).tobytes(), "token_dtype=uint32"),
        ("a.bin", np.full(40, 60_000, np.uint16).tobytes(), "token 60000.*vocab_size"),
        ("a.bin", b"odd", "whole number of uint16"),
        ("a.bin", b"", "9 tokens"),
        ("a.npy", b"", "Cannot read"),
        ("a.txt", b"Once upon a time", "Tokenise"),
    ],
)
def test_bad_token_files_are_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message) as refusal:
        TokenFiles(tmp_path / name, 8, 50257, "uint16")
    assert name in refusal.value.message


def test_a_bad_token_deep_in_a_file_is_named_when_it_is_read(tmp_path):
    np.save(tmp_path / "deep.npy", np.append(np.ones(SURVEYED_TOKENS, int), -1))
    data = TokenFiles(tmp_path, 8, 100, "uint16")
    with pytest.raises(ScalebenchError, match=r"deep\.npy holds token -1"):
        data[len(data) - 1]

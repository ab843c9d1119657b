"""Hides tokens and passwords in what a run records, since runs get shared."""

import re
from collections.abc import Mapping, Sequence

MASK = "***"
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:passw(?:or)?d|passphrase|pwd|pass$|secrets?|credentials?|auth$|authorization"
    r"|cookie|sig(?:nature)?$|(?:api|access|secret|private|wandb|licen[cs]e|account)_?key"
    r"|(?:access|auth|api|hf)token)(?:_|$)|^key$|password$"
    # A tokenizer's special tokens, and counts of tokens, are settings.
    r"|(?<![bes]os_)(?<!pad_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)(?<!per_)(?<!max_)"
    r"(?<![a-z])token$"
)
_NAME = r"[A-Za-z][\w.-]{0,80}"
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&;"']+)"""
_NAMED = re.compile(rf"""(?<![\w.])(?=({_NAME})(["']?[=:]\s?|\s)({_VALUE}))""")
_SHAPED = re.compile(
    r"(?<=://)[^/\s:@]{0,200}:[^/\s]{1,400}(?=@)|(?<=://)[\w-]{20,200}(?=@)"
    r"|(?<=Bearer )[\w.~+/=-]+|(?<=Basic )[\w+/=]{8,}"
    r"|\b(?:hf_|gh[pousr]_|AKIA)[A-Za-z0-9]{16,}|\b(?:sk-|glpat-|xox[abp]-|github_pat_)[\w-]{16,}"
)


def is_secret(name: str) -> bool:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]+", "_", name.lstrip("-"))
    return bool(_SECRET_NAME.search(parted.lower()))


def masked_text(text: str) -> str:
    text = _SHAPED.sub(MASK, text)
    kept, done = [], 0
    for match in _NAMED.finditer(text):
        # A blank parts a value from a flag, but not from any other word.
        is_flag = text[: match.start()].endswith("-") and not match[3].startswith("-")
        if match.start() >= done and is_secret(match[1]) and (is_flag or match[2].strip()):
            kept += [text[done : match.start(3)], MASK]
            done = match.end(3)
    return "".join([*kept, text[done:]])


def masked_words(command: Sequence[str]) -> tuple[str, ...]:
    masked = []
    for before, word in zip(("", *command), command, strict=False):
        name, equals, _ = word.partition("=")
        if re.fullmatch(f"--?{_NAME}", before) and is_secret(before) and not word.startswith("--"):
            masked.append(MASK)
        elif equals and re.fullmatch(f"[-+]*{_NAME}", name) and is_secret(name):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(masked_text(word))
    return tuple(masked)


def masked_options(options: Mapping[str, str]) -> dict[str, str]:
    return {key: MASK if is_secret(key) else masked_text(value) for key, value in options.items()}

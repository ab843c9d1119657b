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
    r"|(?<=login )[0-9a-f]{40}\b|(?<=hooks.slack.com/services/)[\w/]+"
    r"|\b(?:hf_|gh[pousr]_|AKIA)[A-Za-z0-9]{16,}|\b(?:sk-|glpat-|xox[abp]-|github_pat_)[\w-]{16,}"
)


def is_secret(name: str) -> bool:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]+", "_", name.lstrip("-"))
    # As a variable, any vendor's _KEY is one; as a setting, sort_key is not.
    return bool(_SECRET_NAME.search(parted.lower())) or name.endswith("_KEY")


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


def _comes_next(before: str, word: str) -> bool:
    """Whether the words before announce this one as a secret."""
    if re.search(r"(?:sshpass -p|wandb login)$", before):
        return True
    if re.search(r"(?:^| )(?:-u|--user)$", before):
        return ":" in word
    name = before.rpartition(" ")[2]
    # A flag, or a dotted name in a list of names and values.
    names_it = re.fullmatch(rf"--?{_NAME}|\w+\.{_NAME}", name) and not name.endswith(".py")
    return bool(names_it) and is_secret(name) and not word.startswith("--")


def masked_words(command: Sequence[str]) -> tuple[str, ...]:
    masked = []
    for index, word in enumerate(command):
        name, equals, _ = word.partition("=")
        if _comes_next(" ".join(command[max(0, index - 2) : index]), word):
            masked.append(MASK)
        elif equals and re.fullmatch(f"[-+]*{_NAME}", name) and is_secret(name):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(masked_text(word))
    return tuple(masked)


def masked_options(options: Mapping[str, str]) -> dict[str, str]:
    return {key: MASK if is_secret(key) else masked_text(value) for key, value in options.items()}

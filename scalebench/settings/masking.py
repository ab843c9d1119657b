"""Hides secrets in all that is stored or shown, since people share runs and their pages.

A secret is found by its name, by its shape, or because it was seen before: what the command line or
the environment gave as a secret is hidden wherever a message or a log repeats it.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

from msgspec import Struct, inspect
from msgspec.structs import replace

from scalebench.settings.secret_names import HINTS, can_name_a_secret, is_secret, looks_random

T = TypeVar("T")
Span = tuple[int, int]

MASK = "***"
_NAME = r"[A-Za-z][\w.-]{0,80}"
# Quotes may be escaped, as in JSON inside JSON.
_NAMED = re.compile(
    rf"""(?<!\w)(?<!\w\.)(?P<name>{_NAME})(?P<close>\\{{0,3}}["']\]?)?"""
    r"""(?P<link>[ \t]{0,8}(?:=>?|:)[ \t]{0,8}|[ \t]"""
    # The name may itself be a value, as in a list of variables or of headers.
    r"""|(?<=["']), ?["']value["']: ?|(?<=[Aa]uthorization["']), ?)"""
)
_QUOTED = re.compile(r"""b?(\\{0,3}["'])((?:(?!\1)(?:\\.|[^\\\n])){0,4000})\1""")
_BARE = re.compile(r"""[^\s&;"']{0,4000}[^\s&;"',)}\]]""")
_MADE_UP = re.compile(r"(?=.*\d)(?=.*[A-Z])[\w/+=-]{16,}")
_TO_END_OF_HEADER = re.compile(r"""[^\n"']{1,4000}""")
_PERCENT_ENCODED = re.compile(r"(?<![\w.%-])[\w.%-]{1,2000}%3[ADad][\w.%-]{1,2000}")
# How services begin their tokens. Letters and digits follow; after the second kind, also _ . and -.
_LETTER_PREFIXES = (
    *("hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_", "gsk_", "r8_", "sk_live_", "rk_live_"),
    *("AKIA", "ASIA", "dapi"),
)
_WORD_PREFIXES = (
    *("sk-", "glpat-", "xoxa-", "xoxb-", "xoxp-", "pypi-", "nvapi-", "xai-"),
    *("github_pat_", "wandb_v1_", "AIza", "ya29"),
)
_SHAPES = re.compile(
    # A URL's user and password. A password may hold / and @, which a path and a port are not.
    r"""(?<=://)(?<!abfss://)(?<!wasbs://)(?!git@)"""
    r"""(?:[^\s/:@"']{0,200}:(?!\d+/)[^\s@"']{0,400}|[^\s/@"'?]{1,400})"""
    r"""(?:@[^\s/@"']{0,200})*(?=@)"""
    r"|(?<![\w./:-])[\w.-]{1,60}:[^\s:@/]{4,200}(?=@(?!sha256)(?:[A-Za-z]|\d+\.\d+\.))"
    r"|(?<=:thin:)[^\s@]{1,400}(?=@)|(?<=[?&]code=)[\w%/+=-]{20,}"
    r"""|(?:(?<= -u )|(?<= --user ))[\w.@-]{1,60}:[^\s"']+"""
    r"|(?<=Bearer )[\w.~+/=-]{6,}|(?<=Basic )(?![A-Z]?[a-z]+\b)[\w+/=]{8,}"
    r"|(?<=login )[0-9a-f]{40}\b"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=/api/webhooks/)[\w/-]+|(?<=/bot)\d+:[\w-]{30,}"
    r"|(?<=/bot/v2/hook/)[\w-]+"
    rf"|\b(?:{'|'.join(_LETTER_PREFIXES)})[A-Za-z0-9]{{16,}}"
    rf"|\b(?:{'|'.join(_WORD_PREFIXES)})(?![a-z]+-[a-z]+-[a-z]+\b)[\w.-]{{16,}}"
    r"|\beyJ[\w=-]{16,}(?:\.[\w=-]+){0,2}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]{0,16000}"
)
# Searching for these is many times faster than trying every shape at every place.
_SHAPE_HINTS = (
    *(
        "@",
        "Bearer ",
        "Basic ",
        "login ",
        "hook",
        "/bot",
        "eyJ",
        "-----BEGIN",
        "code=",
        " -u ",
        " --user ",
    ),
    *_LETTER_PREFIXES,
    *_WORD_PREFIXES,
)
_remembered: set[str] = set()


def _bracketed(text: str, start: int) -> Span:
    """To the matching bracket, or to the end of the line."""
    depth = 0
    for mark in re.finditer(r"[\[\]{}\n]", text[start : start + 4000]):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(mark[0], -depth)
        if depth == 0:
            return start, start + (mark.start() if mark[0] == "\n" else mark.end())
    return start, min(len(text), start + 4000)


def _value_after(text: str, named: re.Match[str]) -> Span | None:
    start = named.end()
    if quoted := _QUOTED.match(text, start):
        return quoted.span(2)
    if text.startswith(("{", "["), start):
        return _bracketed(text, start)
    is_header = ":" in named["link"] and re.search(
        "(?i)(authorization|-auth|cookie)$", named["name"]
    )
    value = (_TO_END_OF_HEADER if is_header else _BARE).match(text, start)
    return value.span() if value else None


def _secrets_in(text: str) -> Iterator[Span]:
    if any(hint in text for hint in _SHAPE_HINTS):
        yield from (match.span() for match in _SHAPES.finditer(text))
    for encoded in _PERCENT_ENCODED.finditer(text) if "%3" in text else ():
        # With no percent sign left, so that this goes one level deep.
        if any(_secrets_in(unquote(encoded[0]).replace("%", "_"))):
            yield encoded.span()
    done, lowered = 0, text.lower()
    for named in _NAMED.finditer(text) if any(hint in lowered for hint in HINTS) else ():
        if named.start() < done or not can_name_a_secret(named["name"]):
            continue
        if not (span := _value_after(text, named)):
            continue
        value = text[span[0] : span[1]]
        # A blank parts a value from a flag; from a variable's name, only if it looks made up.
        is_flag = text.endswith("-", 0, named.start()) and not value.startswith("-")
        is_variable = "_" in named["name"] and _MADE_UP.fullmatch(value)
        if named["link"].strip() or is_flag or is_variable:
            in_prose = named["link"].startswith(": ") and not named["close"]
            if is_secret(named["name"], value, in_prose):
                done = span[1]
                yield span


def _hide(text: str, spans: Iterable[Span]) -> str:
    kept, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            kept += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*kept, text[done:]])


def masked_text(text: str) -> str:
    for secret in sorted(_remembered, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _hide(text, _secrets_in(text))


def _is_secret_argument(name: str, value: str) -> bool:
    return is_secret(name, value) or (looks_random(name, value) and not os.path.exists(value))


def _secrets_in_word(command: Sequence[str], index: int) -> list[Span]:
    word, before = command[index], " ".join(command[max(0, index - 2) : index])
    name, equals, value = word.partition("=")
    if equals and re.fullmatch(f"[-+~]*{_NAME}", name) and _is_secret_argument(name, value):
        return [(len(name) + 1, len(word))]
    if re.search(r"(?:sshpass -p|(?:docker|podman) login -p|wandb login)$", before):
        return [(0, len(word))]
    if re.search(r"(?:^| )(?:-u|--user|--login)$", before) and ":" in word:
        return [(0, len(word))]
    # The word before is a flag, or a name in a list of names and values.
    name = command[index - 1] if index else ""
    if not re.fullmatch(f"-*{_NAME}", name) or name.endswith((".py", ".sh")):
        name = ""
    # A flag such as --api-keys takes all the words up to the next flag.
    flag = next((each for each in reversed(command[:index]) if each.startswith("-")), "")
    if re.fullmatch(rf"--{_NAME}s", flag) and can_name_a_secret(flag) and not equals:
        name = flag
    is_flag = re.match(r"--[A-Za-z]|-[A-Za-z]$", word)
    if not is_flag and not word.endswith(".py") and _is_secret_argument(name, word):
        return [(0, len(word))]
    return list(_secrets_in(word))


def masked_words(command: Sequence[str]) -> tuple[str, ...]:
    hidden = (_hide(word, _secrets_in_word(command, at)) for at, word in enumerate(command))
    return tuple(map(masked_text, hidden))


def masked_options(options: Mapping[str, str]) -> dict[str, str]:
    return {
        key: MASK if _is_secret_argument(key, value) else masked_text(value)
        for key, value in options.items()
    }


def remember(command: Sequence[str], options: Mapping[str, str]) -> None:
    """From now on, this process hides the secrets among these and in its environment anywhere."""
    words = [*command, *(f"{key}={value}" for key, value in options.items())]
    found = [word[a:b] for at, word in enumerate(words) for a, b in _secrets_in_word(words, at)]
    for name, value in os.environ.items():
        # PWD and its like name a path.
        if is_secret(name, value) and not value.startswith("/") and len(value) >= 8:
            found.append(value)
        found += [value[start:end] for start, end in _secrets_in(value) if end - start >= 8]
    for secret in found:
        # A message may quote just the password of a URL, or one value of a header or of JSON.
        last_part = re.split(r"[:= ]", secret)[-1]
        values = re.findall(r"""["']([^"']+)["']\s*[,}\]]""", secret)
        for form in {secret, last_part, unquote(last_part), *values}:
            # To hide a short or plain word everywhere would garble what is no secret.
            if len(form) >= (5 if not (form.isalpha() or form.isdigit()) else 10):
                _remembered.add(form)


@functools.cache
def _text_fields(kind: type[Struct]) -> tuple[str, ...]:
    """So that a step, which holds no text, costs one look-up."""

    def may_hold_text(of: object) -> bool:
        if isinstance(of, inspect.StrType | inspect.AnyType | inspect.StructType):
            return True
        names = ("item_type", "value_type", "type")
        inner = [*getattr(of, "types", ()), *getattr(of, "item_types", ())]
        return any(map(may_hold_text, [*inner, *(getattr(of, n) for n in names if hasattr(of, n))]))

    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return tuple(field.name for field in info.fields if may_hold_text(field.type))


def masked(value: T) -> T:
    """A copy of a record, a result or plain data, with every text in it masked."""
    hidden: Any = value
    if isinstance(value, Struct):
        if names := _text_fields(type(value)):
            hidden = replace(value, **{name: masked(getattr(value, name)) for name in names})
    elif isinstance(value, str):
        hidden = masked_text(value)
    elif isinstance(value, dict):
        hidden = {key: masked(each) for key, each in value.items()}
    elif isinstance(value, tuple | list):
        hidden = type(value)(map(masked, value))
    return hidden

"""Whether a named value is a secret, judged by the name and the value together.

A name alone cannot tell: `token` and `key` name credentials, and just as often a tokenizer's
settings or a column of a dataset.
"""

import functools
import itertools
import re

_CREDENTIAL = re.compile(
    r"pass(?:word|wd|phrase|code)s?$|secrets?$|^credentials?$|^creds$|^authorization$|^cookies?$"
    r"|^bearer$|^jwt$|apikeys?$|^db(?:pass|pwd?)$"
)
_SHORT_FOR_CREDENTIAL = {"pass", "pw", "pwd", "pat", "auth", "sig", "signature", "sas", "sessionid"}
_ISSUERS = """api access secret private license licence account auth app client master admin signing
    encryption subscription service storage wandb comet neptune openai anthropic aws azure gcp hf
    hub kaggle roboflow mlflow clearml github gitlab slack"""
_ORDINARY = """eos bos sos eot eod pad unk sep cls mask per max min num n total start end stop next
    special class instance placeholder initializer image video audio label sort text input output
    target metric monitor index primary group cache data column field partition state model
    full first last json stage modifier warmup forward backward"""
_ABOUT = """id ids type types dim dims size limit budget count len length dropout level file path
    dir name env var mode method url endpoint layer layers weight mask padding prefix ratio
    error exception warning bits scale interval"""
_ISSUER_WORDS, _ORDINARY_WORDS, _ABOUT_WORDS = (
    set(words.split()) for words in (_ISSUERS, _ORDINARY, _ABOUT)
)
_ISSUED = re.compile(rf"(?:^|_)(?:{'|'.join(sorted(_ISSUER_WORDS))})_?(?:key|token)s?(?:_|$)")

HINTS = (
    *("pass", "pw", "secret", "cred", "auth", "cookie", "bearer", "jwt"),
    *("key", "token", "pat", "sig", "sas", "session", "webhook"),
)
"""Every name that can make a value secret holds one of these."""

_NO_VALUE = {"", "true", "false", "none", "null", "yes", "no", "on", "off", "value"}
# A small number, a tokenizer's special token, a regular expression or a file.
_SETTING = re.compile(
    r"\d{1,7}(?:[.,]\d+)*(?:e[-+]?\d+|[kKMBT])?|<.*>|\[[A-Z]+\]|[(\\].*|\S*\.[a-z]{2,5}"
)
_PLAIN_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,16}(?:[_./@-]|$)){1,5}")
_IDENTIFIER = re.compile(r"rev|commit|sha|hash|md5|sum|digest|fingerp|ref|version|id$|run|resume")


def is_secret(name: str, value: str, in_prose: bool = False) -> bool:
    """In prose, as in "unknown token: foo", a short name and a plain word prove nothing."""
    if value.lower() in _NO_VALUE:
        return False
    parts = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    # Whoever has a webhook's address may post to it.
    if "webhook" in parts and "://" in value:
        return True
    if not parts or parts[-1] in _ABOUT_WORDS:
        return False
    if any(_CREDENTIAL.search(part) for part in parts) or _ISSUED.search("_".join(parts)):
        return True
    if _SETTING.fullmatch(value):
        return False
    is_word = bool(_PLAIN_WORD.fullmatch(value))
    for before, part in itertools.pairwise(["", *parts]):
        if before in _ORDINARY_WORDS:
            continue
        if part == parts[-1] and (part == "token" or part in _SHORT_FOR_CREDENTIAL):
            return not (in_prose and is_word)
        if part == "token" and not is_word:
            return True
        if part == "key" and (not is_word or name.endswith("_KEY")):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def can_name_a_secret(name: str) -> bool:
    return is_secret(name, "any://Value")


def looks_random(name: str, value: str) -> bool:
    """For an argument whose name says nothing: a long string that no person would have typed."""
    if _IDENTIFIER.search(name.lower()):
        return False
    if re.fullmatch(r"[0-9a-f]{32,}", value):
        return True
    if not re.fullmatch(r"[A-Za-z0-9+_-][A-Za-z0-9+/_-]{23,}=*", value):
        return False
    kinds = [(c.isupper(), c.isdigit()) for c in value if c.isalnum()]
    changes = sum(first != second for first, second in itertools.pairwise(kinds))
    longest = max(map(len, re.split(r"[/_-]", value)))
    # Random letters and digits change kind at six places in ten, and names at two or three.
    return longest >= 16 and len(set(kinds)) == 3 and changes > 0.4 * len(kinds)

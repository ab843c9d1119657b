"""--config FILE.yaml: any of a command's flags, each overridden by the command line."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from scalebench.cli.options import SCRIPT_WORDS
from scalebench.errors import UsageError, did_you_mean
from scalebench.settings.declarations import EXCLUSIVE
from scalebench.text.decoding import decode

MAX_CONFIG_BYTES = 64 << 10
MAX_NESTING = 20
_NOT_GIVEN = ("", "~", "null")
_EXAMPLE = "Write one flag to a line, such as `gpus: 1,4,8`."


def read_config(path: Path) -> dict[str, Any]:
    """Values stay text, so that YAML cannot take `010` for 8 or `no` for false."""
    import yaml

    try:
        # Text pasted from a web page has no-break spaces.
        text = decode(_bytes_of(path)).replace("\u00a0", " ")
        _check_nesting(yaml.scan(text, Loader=yaml.BaseLoader), path)
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check --config.") from error
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}," if mark else ""
        remedy = "Indent with spaces, and put Windows paths in 'single quotes'."
        raise UsageError(f"{path}{line} is not valid YAML: {problem}.", remedy) from error
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path} holds no `flag: value` lines.", _EXAMPLE)
    values: dict[str, Any] = {}
    for key, node in root.value:
        where = f"{path}, line {key.start_mark.line + 1}"
        name = _text(key, where).lstrip("-").replace("_", "-").lower()
        if name in values:
            raise UsageError(f"{where}: {name} is given twice.", "Keep one of them.")
        if isinstance(node, yaml.MappingNode):
            values[name] = [f"{_text(k, where)}={_text(v, where)}" for k, v in node.value]
        elif isinstance(node, yaml.SequenceNode):
            values[name] = [_text(item, where) for item in node.value]
        else:
            values[name] = _text(node, where)
    return {name: value for name, value in values.items() if value not in _NOT_GIVEN}


def _bytes_of(path: Path) -> bytes:
    with open(os.path.expanduser(path), "rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        message = f"{path} is over {MAX_CONFIG_BYTES >> 10} KiB, the limit for a config file."
        raise UsageError(message, f"Check --config. {_EXAMPLE}")
    return data


def _check_nesting(tokens: Iterable[Any], path: Path) -> None:
    """The composer recurses, and would run out of stack."""
    depth = 0
    for token in tokens:
        if token.id in ("[", "{", "<block sequence start>", "<block mapping start>"):
            depth += 1
        elif token.id in ("]", "}", "<block end>"):
            depth -= 1
        if depth > MAX_NESTING:
            where = f"{path}, line {token.start_mark.line + 1}"
            raise UsageError(f"{where}: this value is nested too deeply.", _EXAMPLE)


def _text(node: Any, where: str) -> str:
    if not isinstance(node.value, str):
        raise UsageError(f"{where}: this value is nested too deeply.", _EXAMPLE)
    return node.value


def given_values() -> dict[str, Any]:
    """The running command's parameters: from the command line, else from the file, else None."""
    context = click.get_current_context()
    typed = {
        name
        for name in context.params
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    values = {name: value if name in typed else None for name, value in context.params.items()}
    path = values.pop("config", None)
    stored = _from_file(context, path) if path else {}
    overridden = {name for pair in EXCLUSIVE if typed & set(pair) for name in pair}
    for name, value in stored.items():
        if name == "options":
            # Pairs from both count, and a later one replaces an earlier one.
            values[name] = (*value, *(values[name] or ()))
        elif name not in typed | overridden:
            values[name] = value
    if SCRIPT_WORDS in context.meta:
        if context.params["target"]:
            message = f"Both {values['target']} and a script after -- are named."
            raise UsageError(message, f"Write `{context.command_path} FLAGS -- train.py ARGS`.")
        values["target"] = context.meta[SCRIPT_WORDS]
    return values


def _from_file(context: click.Context, path: Path) -> dict[str, Any]:
    parameters: dict[str, tuple[click.Parameter, bool]] = {}
    for parameter in context.command.params:
        spellings = [*parameter.opts, *(["model"] if parameter.name == "target" else [])]
        parameters |= {name.lstrip("-"): (parameter, False) for name in spellings}
        parameters |= {name.lstrip("-"): (parameter, True) for name in parameter.secondary_opts}
    del parameters["config"]
    values: dict[str, Any] = {}
    for key, value in read_config(path).items():
        if key == "script" and "target" in parameters:
            if not isinstance(value, list):
                remedy = "Write its words as a list, such as `script: [train.py, --lr, 0.1]`."
                raise UsageError(f"In {path}, script is not a list.", remedy)
            values["target"] = value
            continue
        if key not in parameters:
            remedy = (
                f"{did_you_mean(key, parameters)}Keys are the flags of `{context.command_path}`."
            )
            raise UsageError(f"{path} has an unknown key: {key}.", remedy)
        parameter, negated = parameters[key]
        if parameter.multiple != isinstance(value, list):
            value = [value] if parameter.multiple else ",".join(value)
        try:
            value = parameter.type_cast_value(context, value)
        except click.BadParameter as error:
            raise UsageError(f"In {path}, {key}: {error.message}", "Correct it.") from error
        values[str(parameter.name)] = not value if negated else value
    return values

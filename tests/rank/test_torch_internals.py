import ast
import re

import pytest

from scalebench.errors import ScalebenchError
from scalebench.rank import discover, torch_internals
from scalebench.sweep import doctor
from scalebench.sweep.requests import make_request
from tests.support import ROOT

# Private names of Python and NumPy; and a module that is imported only to preload it.
NOT_TORCH = {
    "_replace",
    "_fields",
    "_asdict",
    "_exit",
    "_getframe",
    "_current_frames",
    "_clear",
    "_run_exitfuncs",
}
NOT_TORCH |= {"_builtin_open", "_datasource", "_file_openers", "_accessor", "torch._dynamo"}
BY_NAME = {"getattr", "hasattr", "setattr", "patch", "hook"}


def private_names(source):
    """Those that the source uses without defining them."""
    used, own = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            is_own = getattr(node.value, "id", None) in ("self", "cls")
            (own if is_own else used).add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
            used.update(part for path in paths if "torch" in path for part in path.split("."))
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in BY_NAME:
            used.update(str(arg.value) for arg in node.args if isinstance(arg, ast.Constant))
        elif isinstance(node, ast.Constant) and re.fullmatch(r"torch[\w.:]+", str(node.value)):
            used.add(node.value)
    return {name for name in used - own - NOT_TORCH if re.search(r"(^|[.:])_[a-zA-Z]", name)}


def test_private_torch_names_stand_in_one_file():
    planted = "from torch._a import _b\nx._c\ngetattr(x, '_d')\nload('torch.nn._e')\nself._f"
    assert private_names(planted) == {"_a", "_b", "_c", "_d", "torch.nn._e"}
    found = {path: private_names(path.read_text()) for path in ROOT.glob("scalebench/**/*.py")}
    del found[ROOT / "scalebench/rank/torch_internals.py"]
    assert {path.name: names for path, names in found.items() if names} == {}


def test_this_torch_has_them_all():
    assert torch_internals.missing() == []


def test_a_missing_one_fails_its_use_and_is_listed_by_doctor(monkeypatch):
    monkeypatch.setattr(torch_internals, "ALL", [])
    gone = torch_internals._probe("torch:Tensor._gone", "count")
    torch_internals._probe("torch.nn:Module.train", "see", uses=("_renamed",))
    with pytest.raises(ScalebenchError, match=r"no torch\.Tensor\._gone, which is needed to count"):
        gone.get()
    checks = doctor._torch(discover.discover(make_request("tiny", device="cpu")))
    first, second = (check.message for check in checks if check.name == "torch internals")
    assert "_gone" in first and "_renamed" in second

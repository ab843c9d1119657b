import itertools

import pytest

import scalebench


@pytest.fixture
def imported(tmp_path):
    """Imports texts or bytes by device count; a list stands for several files."""
    numbers = itertools.count()

    def run(logs, **settings):
        folder = tmp_path / f"case{next(numbers)}"
        folder.mkdir()
        files = {}
        for devices, contents in logs.items():
            for index, content in enumerate(contents if isinstance(contents, list) else [contents]):
                path = folder / f"n{devices}-{'abcdefgh'[index]}.log"
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
                files.setdefault(devices, []).append(path)
        return scalebench.import_files(files, out=folder / "run", **settings)

    return run

"""The boxes of a detection dataset, whatever format they came in."""

from collections.abc import Sequence

import numpy as np

from scalebench.workloads.readers.files import PathList

Row = tuple[float, float, float, float, float]
"""Class, left, top, right, bottom; the last four as fractions of the image."""

LAYOUT = (
    "a COCO folder or its JSON file, or a YOLO folder with images/ and labels/ "
    "(the folder itself, not its YAML file)"
)


class BoxAnnotations:
    """Flat arrays, which loader workers share where they would copy lists."""

    def __init__(self, images: Sequence[tuple[str, Sequence[Row]]], classes: int = 0) -> None:
        self.paths = PathList(path for path, _ in images)
        self.starts = np.cumsum([0, *(len(rows) for _, rows in images)])
        table = np.array([row for _, rows in images for row in rows], np.float32).reshape(-1, 5)
        self.labels = table[:, 0].astype(np.int64)
        self.corners = table[:, 1:].clip(0, 1)
        self.classes = max(classes, int(self.labels.max(initial=0)) + 1)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[str, np.ndarray, np.ndarray]:
        rows = slice(self.starts[index], self.starts[index + 1])
        return self.paths[index], self.corners[rows], self.labels[rows]

"""Dense peak TFLOP/s by card, for MFU. The figures are from secondary sources, not datasheets."""

import re

from scalebench.settings.declarations import Precision

_Peaks = tuple[float | None, float | None, float | None]

# A name's pattern: half precision, tf32, fp32. Variants with other peaks match nothing.
_PEAKS: dict[str, _Peaks] = {
    r"V100-SXM": (125, 15.7, 15.7),
    r"\bA[18]00\b": (312, 156, 19.5),
    r"\bH[18]00 PCIe": (756, 378, 51),
    # Half of the datasheets' 1,671 and 835, which count sparsity.
    r"\bH[12]00 NVL\b": (835.5, 417.5, 60),
    r"\bH100 80GB HBM3|\bH[18]00 SXM|\bH[28]00$|\bGH200\b": (989, 494.5, 67),
    r"\bB200\b": (2250, 1125, None),
    # One of a superchip's two GPUs. It runs at more power than a B200.
    r"\bGB200\b": (2500, 1250, 80),
    r"\bL40S\b": (362, 183, 91.6),
    r"RTX 4090$": (165.2, 82.6, 82.6),
    r"\bMI300X\b": (1307.4, 653.7, 163.4),
}
# A MIG slice, or a virtual GPU such as A100-4C, bears the whole card's name and has part of it.
_SHARE = re.compile(r"MIG|-\d+[ABCQ]$")


def peak_tflops(card: str | None, precision: Precision) -> float | None:
    if card is None or _SHARE.search(card):
        return None
    for pattern, (half, tf32, fp32) in _PEAKS.items():
        if re.search(pattern, card):
            if precision == "bf16" and "V100" in card:
                return None
            return {"tf32": tf32, "fp32": fp32}.get(precision, half)
    return None

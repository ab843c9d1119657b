"""A stand-in for the amdsmi package, with the names, keys and "N/A"s of its version 7.0.

Card 0 is healthy, and comes second in HIP's order. Card 1 is the second die of an MI250: it is in
use, on a narrow link, and supports few readings.
"""

from enum import Enum

AmdSmiClkType = Enum("AmdSmiClkType", "GFX MEM")
AmdSmiMemoryType = Enum("AmdSmiMemoryType", "VRAM GTT")
AmdSmiTemperatureType = Enum("AmdSmiTemperatureType", "EDGE JUNCTION")
AmdSmiTemperatureMetric = Enum("AmdSmiTemperatureMetric", "CURRENT MAX")

SERIALS = [0xE044801689257FB4, 0x0ABC]
_started = False


class AmdSmiException(Exception):
    pass


def amdsmi_init():
    global _started
    _started = True


def amdsmi_get_processor_handles():
    if not _started:
        raise AmdSmiException("not initialised")
    return [0, 1]


def amdsmi_get_gpu_enumeration_info(card):
    return {"hip_id": 1 - card, "hip_uuid": f"GPU-{SERIALS[card]:x}"}


def amdsmi_get_gpu_asic_info(card):
    name = ["AMD Instinct MI300X", "N/A"][card]
    return {"market_name": name, "asic_serial": f"0x{SERIALS[card]:016X}"}


def amdsmi_get_gpu_driver_info(card):
    return {"driver_name": "amdgpu", "driver_version": "6.14.14"}


def amdsmi_get_gpu_activity(card):
    return {"gfx_activity": [93, "N/A"][card], "umc_activity": 40}


def amdsmi_get_gpu_memory_usage(card, kind):
    return {AmdSmiMemoryType.VRAM: 3 << 30}[kind]


def amdsmi_get_gpu_memory_total(card, kind):
    return {AmdSmiMemoryType.VRAM: 192 << 30}[kind]


def amdsmi_get_power_info(card):
    return {
        "average_socket_power": ["N/A", 0][card],
        "current_socket_power": [610, 2**32 - 1][card],
    }


def amdsmi_get_temp_metric(card, sensor, metric):
    if card or (sensor.name, metric.name) != ("JUNCTION", "CURRENT"):
        raise AmdSmiException("not supported")
    return 71


def amdsmi_get_clock_info(card, kind):
    return {"clk": {AmdSmiClkType.GFX: [2100, "N/A"][card]}[kind], "max_clk": 2100}


def amdsmi_get_gpu_process_list(card):
    return [{"pid": 4242, "memory_usage": {"vram_mem": card << 30}}]


def amdsmi_get_pcie_info(card):
    return {"pcie_static": {"max_pcie_width": 16}, "pcie_metric": {"pcie_width": [16, 4][card]}}


def amdsmi_is_P2P_accessible(one, other):
    return False

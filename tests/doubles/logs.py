"""Logs in each framework's format, printed from known step times."""

import json
from datetime import datetime, timedelta

BATCH = 32
EVERY = 10
START = datetime(2024, 5, 1, 12)


def _lines(devices, step_s, data_s, steps):
    """Every tenth step, with the means that frameworks print. Step 0 takes two seconds more."""
    times = [step_s(i) if callable(step_s) else step_s for i in range(steps + 1)]
    times[0] += 2
    for i in range(EVERY, steps + 1, EVERY):
        recent = times[0 if i == EVERY else i - EVERY + 1 : i + 1]
        yield {
            "i": i,
            "n": steps + 5,
            "at": START + timedelta(seconds=sum(times[: i + 1])),
            "t": sum(recent) / len(recent),
            "run0": sum(times[: i + 1]) / (i + 1),
            "run5": sum(times[5 : i + 1]) / (i - 4),
            "last20": sum(times[max(0, i - 19) : i + 1]) / min(20, i + 1),
            "run2": sum(times[2 : i + 1]) / (i - 1),
            "run3": sum(times[3 : i + 1]) / (i - 2),
            "one": times[i],
            "clock": sum(times[1 : i + 1]),
            "d": data_s,
            "b": BATCH,
            "g": BATCH * devices,
        }


def _clas(mean):
    return lambda s: (
        f"[{s['at']:%Y/%m/%d %H:%M:%S}] ppcls INFO: [Train][Epoch 1/9][Iter: {s['i']}/{s['n']}]"
        f"lr(Cosine): 0.1, top1: 0.1, CELoss: 4.2, loss: 4.2, batch_cost: {s[mean]:.5f}s, "
        f"reader_cost: {s['d']:.5f}, ips: {s['b'] / s[mean]:.5f} samples/s, eta: 1:02:03"
    )


def _bar(s, title=""):
    minutes, seconds = divmod(int(s["clock"]), 60)
    return f"{title} 45%|####  | {s['i']}/{s['n']} [{minutes:02}:{seconds:02}<09:00,  9.99it/s]"


# Each format's head, and its step line.
FORMATS = {
    "clas-static": (
        "LAUNCH INFO 2024-05-01 11:59:00,000 ips: None",
        lambda s: (
            f"[{s['at']:%Y/%m/%d %H:%M:%S}] ppcls INFO: epoch:0   train step:{s['i']:<4} "
            f"lr: 0.1, loss:  4.2000 batch_cost: {s['run5']:.5f} s, reader_cost: {s['d']:.5f} s, "
            f"ips: {s['b'] / s['run5']:.5f} samples/sec."
        ),
    ),
    "clas-running": ("", _clas("run5")),
    "clas-interval": ("", _clas("t")),
    "seg": (
        "",
        lambda s: (
            f"{s['at']:%Y-%m-%d %H:%M:%S} [INFO]\t[TRAIN] epoch: 1, iter: {s['i']}/{s['n']}, "
            f"loss: 1.5, lr: 0.01, batch_cost: {s['t']:.4f}, reader_cost: {s['d']:.5f}, "
            f"ips: {s['b'] / s['t']:.4f} samples/sec | ETA 00:01:00"
        ),
    ),
    "det2": (
        "",
        lambda s: (
            f"[{s['at']:%m/%d %H:%M:%S}] ppdet.engine INFO: Epoch: [0] [{s['i']:4}/{s['n']}] "
            f"learning_rate: 0.001 loss_cls: 9.0 loss: 3.1 eta: 0:10:00 batch_cost: {s['t']:.4f} "
            f"data_cost: {s['d']:.4f} ips: {s['b'] / s['t']:.4f} images/s"
        ),
    ),
    "det0": (
        "2024-05-01 12:00:00,000-INFO: iter: 0, lr: 0.0, 'loss': '9.0', time: 0.000, eta: 0:00:00",
        lambda s: (
            f"{s['at']:%Y-%m-%d %H:%M:%S},000-INFO: iter: {s['i']}, lr: 0.001, "
            f"'loss_xy': '1.0', 'loss': '3.1', time: {s['t']:.3f}, eta: 1:00:00"
        ),
    ),
    "nlp": (
        "",
        lambda s: (
            f"tobal step: {s['i']}, epoch: 0, batch: {s['i'] - 1}, loss: 9.1, "
            f"avg_reader_cost: {s['d']:.5f} sec, avg_batch_cost: {s['t']:.5f} sec, avg_samples: "
            f"{s['b']:.5f}, ips: {s['b'] / (s['t'] + s['d']):.5f} sequences/sec"
        ),
    ),
    "dllogger": (
        "",
        lambda s: (
            f"[1,0]<stdout>:DLL {s['at']:%Y-%m-%d %H:%M:%S.%f} - Epoch: 0 Iteration: {s['i']} "
            f" train.loss : 6.1 train.compute_ips : 99999.00 images/s train.total_ips : "
            f"{s['g'] / s['t']:.2f} images/s\nDLL {s['at']:%Y-%m-%d %H:%M:%S.%f} - Epoch: 0 "
            f"Validation Iteration: {s['i']}  val.total_ips : 1.00 images/s"
        ),
    ),
    "dllogger-json": (
        "",
        lambda s: (
            "DLLL "
            + json.dumps(
                {"type": "LOG", "step": [0, s["i"]], "data": {"train.ips": s["g"] / s["t"]}}
            )
        ),
    ),
    "mmcv": (
        f"data = dict(\n    samples_per_gpu={BATCH},",
        lambda s: (
            f"{s['at']:%Y-%m-%d %H:%M:%S},000 - mmdet - INFO - Epoch [1][{s['i']}/{s['n']}]\t"
            f"lr: 1e-02, eta: 1:00:00, time: {s['t']:.3f}, data_time: {s['d']:.3f}, loss: 1.2"
        ),
    ),
    "mmengine": (
        f"train_dataloader = dict(\n    batch_size={BATCH},",
        lambda s: (
            f"{s['at']:%m/%d %H:%M:%S} - mmengine - INFO - Epoch(train)  [1][{s['i']:4}/"
            f"{s['n']}]  lr: 1e-02  eta: 1:00:00  time: {s['t']:.4f}  data_time: {s['d']:.4f}"
        ),
    ),
    "mmcv-json": (
        json.dumps({"config": f"data = dict(\n    samples_per_gpu={BATCH},"}),
        lambda s: json.dumps(
            {"mode": "train", "epoch": 1, "iter": s["i"], "data_time": s["d"], "time": s["t"]}
        ),
    ),
    "timm": (
        "",
        lambda s: (
            f"Train: 0 [{s['i']:4}/{s['n']} (  4%)]  Loss: 6.9 (6.9)  Time: 0.1s, 9.0/s  "
            f"({s['run0']:.3f}s, {s['g'] / s['run0']:7.2f}/s)  LR: 0.1  Data: 0.000 ({s['d']:.3f})"
        ),
    ),
    "torchvision": (
        f"Namespace(model='resnet18', batch_size={BATCH}, epochs=90)",
        lambda s: (
            f"Epoch: [0]  [{s['i']:4}/{s['n']}]  eta: 0:05:00  lr: 0.1  img/s: 9999.0  "
            f"loss: 6.5 (6.5)  time: {s['last20']:.4f}  data: {s['d']:.4f}  max mem: 100"
        ),
    ),
    "megatron": (
        "",
        lambda s: (
            f"node-1:  iteration {s['i']:8}/{s['n']:8} | elapsed time per iteration (ms): "
            f"{1000 * s['t']:.1f} | global batch size: {s['g']:5} | lm loss: 1.1E+01 |\nnode-0: "
            f"[timer.py:260:stop] epoch=0/global_step={s['i']}, RunningAvgSamplesPerSec=9999.0"
        ),
    ),
    "period": (
        "",
        lambda s: f"Loss at epoch 0 step {s['i']}: [1.5], acc: [0.5],period: {s['t']}",
    ),
    "oneflow": (
        "",
        lambda s: (
            f"train: epoch 0, iter {s['i']}, loss: 7.0, top_1: 0.0, "
            f"samples/s: {s['g'] / s['t']:.3f} 1714564800.0"
        ),
    ),
}

# Heads may name the global batch as {g}.
MORE_FORMATS = {
    "detectron2": (
        "SOLVER:\n  IMS_PER_BATCH: {g}",
        lambda s: (
            f"[{s['at']:%m/%d %H:%M:%S} d2.utils.events]:  eta: 1:00:00  iter: {s['i']}  "
            f"total_loss: 1.5  time: {s['run2']:.4f}  last_time: 9.0  data_time: {s['d']:.4f}"
        ),
    ),
    "libai": (
        "",
        lambda s: (
            f"[{s['at']:%m/%d %H:%M:%S} lb.utils.events]:  iteration: {s['i']}/{s['n']}  consumed_"
            f"samples: {s['g'] * (s['i'] + 1)}  total_loss: 7.0  time: {s['run2']:.4f}(1.00)"
        ),
    ),
    "torchtitan": (
        "local batch size 32, global batch size {g}, sequence length 2048, total steps 9",
        lambda s: (
            f"[titan] {s['at']:%Y-%m-%d %H:%M:%S},000 - root - INFO - step: {s['i']:2}  loss:  "
            f"8.1  memory: 9.0GiB(9%)  tps: {round(2048 * s['b'] / s['t']):,}  mfu: 40%"
        ),
    ),
    "deepspeed": (
        "[config.py:1]   train_batch_size ............. {g}",
        lambda s: (
            f"[{s['at']:%Y-%m-%d %H:%M:%S},000] [INFO] epoch=0/micro_step={s['i']}/global_step="
            f"{s['i']}, RunningAvgSamplesPerSec={s['g'] / s['run3']}, CurrSamplesPerSec=1.0"
        ),
    ),
    "nanogpt": (
        "block_size = 1\ntokens per iteration will be: {g}",
        lambda s: f"iter {s['i']}: loss 4.1, time {1000 * s['one']:.2f}ms, mfu 20.00%",
    ),
    "modded": (
        "",
        lambda s: f"step:{s['i']}/{s['n']} train_time:{1000 * s['clock']:.0f}ms step_avg:1.00ms",
    ),
    "fairseq": (
        "",
        lambda s: (
            f"INFO | train_inner | epoch 001: {s['i']:6} / 999 loss=4.6, wps=1, wpb=640, bsz="
            f"{s['g']}, num_updates={s['i']}, train_wall=1, gb_free=9, wall={s['clock'] + 9:.0f}"
        ),
    ),
    "nemo": (
        "",
        lambda s: (
            f"Training epoch 0, iteration {s['i']}/999 | global_batch_size: {s['g']} | "
            f"global_step: {s['i']} | train_step_timing in s: {s['one']:.4g}"
        ),
    ),
    "lightning": ("", lambda s: _bar(s, "Epoch 0:")),
    "trainer": ("Map: 100%|####| 900/900 [59:00<00:00, 1.0 examples/s]", _bar),
    "keras": (
        "",
        lambda s: (
            f"Epoch {s['i'] // EVERY}/99\n10/10 [====] - {10 * s['t']:.0f}s {1000 * s['t']:.0f}ms"
            "/step - loss: 0.5\n3/3 [====] - 0s 7ms/step - loss: 0.4"
        ),
    ),
    "mllog": (
        ':::MLLOG {{"time_ms": 1, "key": "train_samples", "value": {g}0}}',
        lambda s: "\n".join(
            f':::MLLOG {{"time_ms": {round(1000 * at_s)}, "key": "epoch_{edge}", "value": null, '
            f'"metadata": {{"epoch_num": {s["i"] // EVERY}}}}}'
            for edge, at_s in (("start", s["clock"] + 9 - 10 * s["t"]), ("stop", s["clock"] + 9))
        ),
    ),
}


def log(format, devices=1, step_s=0.5, data_s=0.01, steps=200):
    head, line = (FORMATS | MORE_FORMATS)[format]
    if format in MORE_FORMATS:
        head = head.format(g=BATCH * devices)
    return "\n".join([head, *map(line, _lines(devices, step_s, data_s, steps)), ""])


def final_report(fps, rank=0):
    report = {"model": "net", "local_rank": rank, "batch_size": BATCH, "best_acc1": 0.5}
    report |= {"skip_steps": 5, "train_fps_mean": fps, "train_fps_max": 9999.0}
    return f"train.py:9 : Final report:\n{json.dumps(report, indent=4)}\n"


def trainer_state(resumed_at=0, losses_have_steps=True):
    """100 steps of 8 samples, each of a second, as transformers 4 reports them."""
    history = [{"learning_rate": 0.1, "loss": 3 - i / 80, "step": i} for i in range(10, 101, 10)]
    total = sum(10 * each["loss"] for each in history if each["step"] > resumed_at)
    runtime = 100 - resumed_at
    if not losses_have_steps:
        history = [{"learning_rate": 0.1, "loss": each["loss"]} for each in history]
    history += [
        {
            "train_loss": total / 100,
            "train_runtime": runtime,
            "train_samples_per_second": round(800 / runtime, 3),
            "train_steps_per_second": round(100 / runtime, 3),
        }
    ]
    if not losses_have_steps:
        return "".join(f"{each}\n" for each in history)
    return json.dumps({"global_step": 100, "log_history": history, "max_steps": 100}, indent=2)


def nccl_test(name="all_reduce", ranks=4, wrong=0, named=True):
    operation = "sum" if "reduce" in name or name == "sendrecv" else "none"
    factors = {"all_reduce": 2 * (ranks - 1) / ranks, "broadcast": 1, "reduce": 1, "sendrecv": 1}
    factor = factors.get(name, (ranks - 1) / ranks)
    lines = [f"# Collective test starting: {name}_perf"] * named + ["# nThread 1 nGpus 1"]
    lines += [
        f"#  Rank {r:2} Group  0 Pid 7 on  h{r // 2} device  0 [0x07] Card X" for r in range(ranks)
    ]
    lines += [
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong"
    ]
    for size in (1024, 10**9):
        times = f"{size / 1e4 + 20:9.1f} {size / (size / 10 + 2e4):6.2f}"
        times += f" {factor * size / (size / 10 + 2e4):6.2f} {wrong:6}"
        root = 0 if name in ("broadcast", "reduce", "scatter", "gather") else -1
        lines.append(f"{size:12} {size // 4:12}  float {operation:>6} {root:6} {times} {times}")
    return "\n".join([*lines, "# Avg bus bandwidth : 7.5", ""])

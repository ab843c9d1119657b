"""A Hugging Face language model, with random weights, on random tokens. Needs `transformers`.

The default is a small Llama. For another, name a folder with its config.json, or its Hub id:

scalebench run models/hugging_face.py --gpus 1,2 -b 8 --set config=my_model/ --set seq_len=1024
"""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from scalebench import Context, Workload

SMALL_LLAMA = {
    "vocab_size": 8192,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
}


def loss(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    # The model shifts the labels itself.
    return model(input_ids=tokens, labels=tokens, use_cache=False).loss


def workload(ctx: Context) -> Workload:
    if ctx.data is not None:
        raise ValueError("This file trains on random tokens. Copy it and put your dataset in.")
    name = ctx.options.get("config")
    config = (
        AutoConfig.from_pretrained(name) if name else AutoConfig.for_model("llama", **SMALL_LLAMA)
    )
    shape = (32 * ctx.batch_size * ctx.world_size, int(ctx.options.get("seq_len", "64")))
    generator = torch.Generator().manual_seed(ctx.seed)
    return Workload(
        # A config may ask for 16-bit weights; mixed precision needs them in float32.
        model=AutoModelForCausalLM.from_config(config).float(),
        data=list(torch.randint(config.vocab_size, shape, generator=generator)),
        loss=loss,
        optimizer=lambda parameters: torch.optim.AdamW(
            parameters, lr=3e-4, fused=ctx.device.type == "cuda" or None
        ),
        count=lambda tokens: tokens.numel(),
        pool=True,
    )

"""With the same weights, the text models compute what Hugging Face's do."""

import torch
import transformers

from tests.workloads.harness import build

SMALL = {"layers": 1, "vocab_size": 200}
TOKENS = torch.arange(100, 132).view(2, 16)


def copy(ours, *theirs, transposed=False):
    weights = [module.weight.T if transposed else module.weight for module in theirs]
    ours.weight.copy_(torch.cat(weights))
    if hasattr(ours, "bias"):
        ours.bias.copy_(torch.cat([module.bias for module in theirs]))


@torch.no_grad()
def test_bert_agrees_with_hugging_face():
    ours = build("bert_base", **SMALL).model.eval()
    config = transformers.BertConfig(vocab_size=200, num_hidden_layers=1)
    theirs = transformers.BertForQuestionAnswering(config).eval()
    tables, layer, our_layer = theirs.bert.embeddings, theirs.bert.encoder.layer[0], ours.layers[0]
    heads = layer.attention.self
    copy(ours.tokens, tables.word_embeddings)
    copy(ours.positions, tables.position_embeddings)
    copy(ours.segments, tables.token_type_embeddings)
    copy(our_layer.attention.qkv, heads.query, heads.key, heads.value)
    copy(our_layer.attention.out, layer.attention.output.dense)
    copy(our_layer.feed_forward.widen, layer.intermediate.dense)
    copy(our_layer.feed_forward.out, layer.output.dense)
    copy(ours.span, theirs.qa_outputs)
    segments, mask = TOKENS % 2, TOKENS < 126
    expected = theirs(input_ids=TOKENS, token_type_ids=segments, attention_mask=mask.long())
    torch.testing.assert_close(
        ours(TOKENS, segments, mask), torch.stack([expected.start_logits, expected.end_logits], 1)
    )


@torch.no_grad()
def test_gpt2_agrees_with_hugging_face():
    workload = build("gpt2", **SMALL)
    ours = workload.model.eval()
    theirs = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=200, n_layer=1)).eval()
    layer, our_layer = theirs.transformer.h[0], ours.layers[0]
    copy(ours.tokens, theirs.transformer.wte)
    copy(ours.positions, theirs.transformer.wpe)
    copy(our_layer.attention.qkv, layer.attn.c_attn, transposed=True)
    copy(our_layer.attention.out, layer.attn.c_proj, transposed=True)
    copy(our_layer.feed_forward.widen, layer.mlp.c_fc, transposed=True)
    copy(our_layer.feed_forward.out, layer.mlp.c_proj, transposed=True)
    expected = theirs(input_ids=TOKENS, labels=TOKENS)
    torch.testing.assert_close(ours(TOKENS), expected.logits)
    torch.testing.assert_close(workload.loss(ours, TOKENS), expected.loss)

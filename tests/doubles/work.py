"""Gives a made-up launch the records that show its work."""

import dataclasses

from scalebench.records import Files, Fingerprint, Inputs, Loaded, Module, NamedFile


def named(name, digest, after=None, was_saved=None):
    was_saved = after is not None if was_saved is None else was_saved
    return NamedFile(name, f"/home/{name}", digest, after or digest, was_saved)


def trained(data, inputs=None, modules=None, files=(), written=(), folder="/home", **seen):
    """`inputs` is a function of the batch size and the step; `modules` holds digests by name."""
    inputs = inputs or (lambda batch, step: [f"float32[{batch}, 3, 224, 224]", f"int64[{batch}]"])
    batches = [tuple(inputs(data.batch_size, step)) for step in range(8)]
    fields = {"parameters": 1000, "precision": "fp32", "optimizer": "SGD", **seen}
    shapes = fields.pop("shapes", fields["parameters"] and f"{fields['parameters']:08x}")
    loaded = (Module(name, f"{folder}/{name}.py", d) for name, d in (modules or {}).items())
    records = [
        Fingerprint(parameter_shapes_sha256=shapes, inputs=batches[0], **fields),
        *map(Inputs, batches),
        Loaded(tuple(loaded), tuple(written)),
    ]
    for rank in data.ranks:
        rank.records[:0] = records
    number = 100 * data.trial.repeat + data.trial.devices
    return dataclasses.replace(data, files=Files(number, tuple(files)))

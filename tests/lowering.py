"""Exports a module without dimwise's ops, and runs the result in onnxruntime."""

import onnxruntime
import torch
from torch.utils._pytree import tree_leaves

import dimwise as dw

TABLE = dw.decompositions()


def lowered(module, inputs, **options):
    program = torch.export.export(module, (inputs,), **options).run_decompositions(TABLE)
    assert "ops.dimwise" not in program.graph_module.code
    return program


def in_onnx(program, optimize=True):
    model = torch.onnx.export(program, verbose=False, optimize=optimize).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(inputs):
        feed = {
            i.name: t.numpy()
            for i, t in zip(session.get_inputs(), tree_leaves(inputs), strict=True)
        }
        return [torch.from_numpy(result) for result in session.run(None, feed)]

    return run

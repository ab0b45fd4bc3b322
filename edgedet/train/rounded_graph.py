"""An Edge TPU graph in PyTorch, rounding as the TPU does but passing gradients through."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.export.graph import GraphEditor, attribute
from edgedet.export.passes.tpu import HELPER
from edgedet.export.tflite.ops import LARGEST_WEIGHT, kernel_scales
from edgedet.export.tflite.plan import Plan
from edgedet.export.tflite.tuning import Tuning


def _window(node: onnx.NodeProto) -> tuple[list[int], list[int]]:
    return attribute(node, "strides", [1, 1]), attribute(node, "pads", [0, 0])[:2]


def _slice(
    _: onnx.NodeProto, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, *__: Tensor
) -> Tensor:
    parts = [slice(None)] * x.ndim
    for axis, start, end in zip(axes.tolist(), starts.tolist(), ends.tolist()):
        parts[axis] = slice(start, end)
    return x[tuple(parts)]


def _split(node: onnx.NodeProto, x: Tensor, sizes: Tensor | None = None) -> Any:
    axis = attribute(node, "axis", 0)
    return x.chunk(len(node.output), axis) if sizes is None else x.split(sizes.tolist(), axis)


OPS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, a, b: a + b,
    "AveragePool": lambda node, x: functional.avg_pool2d(
        x, attribute(node, "kernel_shape"), *_window(node)
    ),
    "Cast": lambda _, x: x.float(),
    "Clip": lambda _, x, low, high: x.clamp(low, high),
    "Concat": lambda node, *parts: torch.cat(parts, attribute(node, "axis")),
    "Conv": lambda node, x, kernel, bias=None: functional.conv2d(
        x, kernel, bias, *_window(node), groups=attribute(node, "group", 1)
    ),
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "MatMul": lambda _, a, b: a @ b,
    "Max": lambda _, a, b: torch.maximum(a, b),
    "MaxPool": lambda node, x: functional.max_pool2d(
        x, attribute(node, "kernel_shape"), *_window(node)
    ),
    "Mul": lambda _, a, b: a * b,
    "ReduceMean": lambda node, x: x.mean(attribute(node, "axes"), keepdim=True),
    "Relu": lambda _, x: x.relu(),
    "Reshape": lambda _, x, shape: x.reshape(shape.tolist()),
    "Resize": lambda _, x, *more: functional.interpolate(x, scale_factor=more[-1][2:].tolist()),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Slice": _slice,
    "Softmax": lambda node, x: x.softmax(attribute(node, "axis", -1)),
    "Split": _split,
    "Sub": lambda _, a, b: a - b,
    "Transpose": lambda node, x: x.permute(attribute(node, "perm")),
}
_EXACT = {"Cast", "Concat", "Max", "MaxPool", "Reshape", "Resize", "Slice", "Split", "Transpose"}


class _Round(torch.autograd.Function):
    """With the gradients of Esser et al. 2020, so that the step is learnt too."""

    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, zero: int) -> Tensor:
        steps = x / scale
        rounded = steps.round().clamp_(-128 - zero, 127 - zero)
        inside = (rounded - steps).abs_() <= 0.5
        context.save_for_backward(inside, rounded - steps * inside)
        return rounded * scale

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (gradient,), (inside, slope) = gradients, context.saved_tensors
        return gradient * inside, (gradient * slope).sum(), None


class RoundedGraph(nn.Module):
    """Its parameters are changes counted in INT8 steps, so one learning rate suits every layer."""

    def __init__(self, model: onnx.ModelProto, plan: Plan) -> None:
        super().__init__()
        self._editor, self._plan = GraphEditor(model), plan
        editor = self._editor
        self._constants = {
            name: torch.tensor(editor.value(name))
            for name in editor.consumers
            if editor.is_constant(name)
        }
        self._units: dict[str, Tensor] = {}
        for conv in editor.nodes:
            if conv.op_type == "Conv" and HELPER not in conv.input[1]:
                scales = kernel_scales(editor.value(conv.input[1])).reshape(-1, 1, 1, 1)
                units = torch.tensor(scales), torch.tensor(plan[conv.output[0]].scale)
                self._units.update(zip(conv.input[1:], units))
        self.changes = nn.ParameterList(
            torch.zeros_like(self._constants[name]) for name in self._units
        )
        self.log_zooms = nn.Parameter(torch.zeros(len(plan.steps)))

    def forward(self, pixels: Tensor, *, rounding: bool = True) -> list[Tensor]:
        values = {self._editor.graph.input[0].name: pixels, **self._constants}
        if rounding:
            values.update(self._tuned_constants())
        scales = self._scales()
        for node in self._editor.nodes:
            results = OPS[node.op_type](node, *(values[name] for name in node.input if name))
            for name, result in zip(node.output, results if node.op_type == "Split" else [results]):
                if rounding and node.op_type not in _EXACT:
                    result = _Round.apply(
                        result, scales[self._plan.group[name]], self._plan[name].zero
                    )
                values[name] = result
        return [values[output.name] for output in self._editor.graph.output]

    @torch.no_grad()
    def tuning(self, method: str) -> Tuning:
        scales, ranges = self._scales(), {}
        for name, group in self._plan.group.items():
            scale, zero = scales[group].item(), self._plan[name].zero
            ranges[name] = (-128 - zero) * scale, (127 - zero) * scale
        return Tuning(
            method, {name: x.numpy() for name, x in self._tuned_constants().items()}, ranges
        )

    def _scales(self) -> dict[str, Tensor]:
        return {
            group: steps.scale * (zoom.detach() ** 0 if group in self._plan.fixed else zoom)
            for (group, steps), zoom in zip(self._plan.steps.items(), self.log_zooms.exp())
        }

    def _tuned_constants(self) -> dict[str, Tensor]:
        tuned = {}
        for (name, unit), change in zip(self._units.items(), self.changes):
            value = self._constants[name] + unit * change
            if value.ndim == 4:
                step = (
                    value.detach().abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-9)
                    / LARGEST_WEIGHT
                )
                value = value + ((value / step).round() * step - value).detach()
            tuned[name] = value
        return tuned

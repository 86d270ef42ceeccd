"""The inputs of scaling.py. A case writes its files in the working folder, and returns the work."""

import functools
import importlib.util
import json
import runpy
import struct
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import plait
import plait.mxnet
import plait.onnx
import plait.text
from plait import Tensor, nn, optim, sym
from plait.__main__ import main
from plait._launch import hostfile

SUPPORT = Path(__file__).parents[1] / "tests/support"
MXNET = runpy.run_path(str(SUPPORT / "mxnet_files.py"))
LANGUAGE = runpy.run_path(str(SUPPORT / "small_language_model.py"))
WIDTH = 4
ROW = np.ones((2, WIDTH), np.float32)

Work = Callable[[], object]
Prepare = Callable[[int], Work]


class Case(NamedTuple):
    size: int
    prepare: Prepare


CASES: dict[str, Case] = {}


def case(size: int, **variants: Any) -> Callable[[Callable[..., Work]], Callable[..., Work]]:
    """With `variants`, there is a case for each, which the function gets before the size."""

    def register(function: Callable[..., Work]) -> Callable[..., Work]:
        name = function.__name__.replace("_", " ")
        for label, variant in variants.items():
            CASES[f"{name}: {label}"] = Case(size, functools.partial(function, variant))
        if not variants:
            CASES[name] = Case(size, function)
        return function

    return register


def command(line: str) -> Work:
    def run() -> None:
        if main(line.split()) != 0:
            raise RuntimeError(f"plait {line} failed")

    return run


def write_lines(name: str, lines: Iterable[str]) -> Path:
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return Path(name)


# Weights and checkpoints


def many_tensors(count: int) -> dict[str, Tensor]:
    return {f"layer.{i}": plait.ones((WIDTH,)) for i in range(count)}


def large_tensor(count: int) -> dict[str, Tensor]:
    return {"weight": plait.ones((count, 1024))}


@case(2000, many=many_tensors, large=large_tensor)
def save_and_load(make: Callable[[int], dict[str, Tensor]], size: int) -> Work:
    state = make(size)

    def work() -> object:
        plait.save(state, "weights")
        return [x.sum() for x in plait.load("weights").values()]

    return work


@case(50)
def load_shards(count: int) -> Work:
    places = {f"{i}.{j}": f"{i}.safetensors" for i in range(count) for j in range(10)}
    for i in range(count):
        plait.save({f"{i}.{j}": ROW for j in range(10)}, f"{i}.safetensors")
    write_lines("model.safetensors.index.json", [json.dumps({"weight_map": places})])
    return lambda: plait.load(".")


@case(1000)
def inspect_weights(count: int) -> Work:
    plait.save(many_tensors(count), "weights")
    return command("inspect weights")


class Counting(nn.Linear):
    def get_extra_state(self) -> int:
        return 1

    def set_extra_state(self, state: int) -> None:
        pass


def layers(count: int, kind: type[nn.Linear] = nn.Linear) -> nn.Sequential:
    return nn.Sequential(*(kind(WIDTH, WIDTH) for _ in range(count)))


def trained(count: int) -> dict[str, Any]:
    """With a group for each parameter, as layer-wise learning rates need."""
    model = layers(count)
    optimizer = optim.AdamW([{"params": each} for each in model.parameters()])
    model(plait.asarray(ROW)).sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer}


@case(
    100,
    parameters=trained,
    objects=lambda count: {f"layer{i}": layers(1) for i in range(count)},
    dicts=lambda count: {"model": layers(count)} | {f"d{i}": {"x": i} for i in range(count)},
    history=lambda count: {"log": {"losses": [i / 7 for i in range(200 * count)]}},
    extras=lambda count: {"model": layers(count, Counting)},
    large=lambda count: {"state": large_tensor(20 * count)},
)
def checkpoint(make: Callable[[int], dict[str, Any]], size: int) -> Work:
    objects = make(size)

    def work() -> None:
        plait.save_checkpoint("run", **objects)
        plait.load_checkpoint("run", **objects)

    return work


@case(200)
def inspect_checkpoint(count: int) -> Work:
    plait.save_checkpoint("run", **{f"layer{i}": layers(1) for i in range(count)})
    return command("inspect run")


@case(200)
def make_and_train(count: int) -> Work:
    return lambda: trained(count)


@case(200)
def state_dicts(count: int) -> Work:
    objects = trained(count).values()
    return lambda: [each.load_state_dict(each.state_dict()) for each in objects]


class Custom(optim.Optimizer):
    def __init__(self, params: Iterable[Tensor]) -> None:
        super().__init__(params, {"lr": 0.1})


@case(200, AdamW=optim.AdamW, custom=Custom)
def add_param_groups(make: Callable[[list[Tensor]], optim.Optimizer], count: int) -> Work:
    first, *others = layers(count).parameters()
    optimizer = make([first])

    def work() -> None:
        for parameter in others:
            optimizer.add_param_group({"params": parameter})

    return work


@case(1000)
def index_a_module_list(count: int) -> Work:
    modules = nn.ModuleList(nn.Identity() for _ in range(count))
    return lambda: [modules[i] for i in range(count)]


# Graphs


def deep_graph(count: int) -> plait.Graph:
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH)) for _ in range(count))
    return plait.trace(nn.Sequential(*blocks), ROW, free_dims={0: "batch"})


def wide_graph(count: int) -> plait.Graph:
    inputs = [sym.var(f"x{i}", ("batch", WIDTH)) for i in range(count)]
    parts = [sym.named(nn.Linear(WIDTH, WIDTH)(x), f"y{i}") for i, x in enumerate(inputs)]
    return plait.Graph([plait.concat(parts, axis=1), *parts])


def graph_of_views(count: int) -> plait.Graph:
    x = view = sym.var("x", (WIDTH, WIDTH)) + 1
    for _ in range(2 * count):
        view = view.mT
    view[0] = 0
    return plait.Graph(x)


Make = Callable[[int], plait.Graph]
GRAPHS = {"deep": deep_graph, "wide": wide_graph}


@case(100, **GRAPHS)
def build_and_run_a_graph(make: Make, size: int) -> Work:
    def work() -> object:
        graph = make(size)
        return graph(*[ROW] * len(graph.input_names))

    return work


@case(100, **GRAPHS)
def save_and_load_a_graph(make: Make, size: int) -> Work:
    graph = make(size)

    def work() -> object:
        graph.save("model.plait")
        return plait.Graph.load("model.plait")

    return work


@case(100, **GRAPHS)
def cut_summarise_and_plot(make: Make, size: int) -> Work:
    graph = make(size)

    def work() -> object:
        graph.plot("model.dot")
        return graph.summary(), graph.cut(*graph.infer_shapes().keys() - set(graph.input_names))

    return work


@case(100, **GRAPHS, views=graph_of_views)
def convert_to_onnx(make: Make, size: int) -> Work:
    make(size).save("model.plait")
    return command("convert model.plait model.onnx")


@case(200)
def compile_a_training_step(count: int) -> Work:
    model = nn.Sequential(*(nn.Sequential(layers(1), nn.GELU()) for _ in range(count)))
    optimizer = optim.AdamW(model.parameters())

    def step(x: Tensor) -> None:
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    return lambda: plait.compile(step)(plait.asarray(ROW))


@case(500)
def compile_a_recurrence(count: int) -> Work:
    cell = layers(1)

    def step(x: Tensor, mask: Tensor) -> None:
        state, scale = x, mask.astype(plait.float32)
        for _ in range(count):
            state = plait.tanh(cell(state) + x) * scale
        state.sum().backward()

    return lambda: plait.compile(step)(plait.asarray(ROW), plait.asarray(ROW > 0))


# Other frameworks' models


def declared(name: str, shape: Any = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def write_onnx(nodes: list[onnx.NodeProto], weights: dict[str, Any]) -> None:
    """The input is "v0"."""
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    ends = [declared("v0", ROW.shape)], [declared(nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "model", *ends, initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), "model.onnx")


def onnx_chain(count: int) -> None:
    nodes = [helper.make_node("Add", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(count)]
    write_onnx(nodes, {f"w{i}": ROW for i in range(count)})


def onnx_concat(count: int) -> None:
    weights = {f"w{i}": ROW for i in range(count)}
    write_onnx([helper.make_node("Concat", ["v0", *weights], ["y"], axis=0)], weights)


def onnx_branches(count: int) -> None:
    def branch(i: int) -> onnx.NodeProto:
        body = [helper.make_node("Relu", [f"v{i}"], [f"r{i}"])]
        side = helper.make_graph(body, "side", [], [declared(f"r{i}")])
        return helper.make_node("If", ["yes"], [f"v{i + 1}"], then_branch=side, else_branch=side)

    write_onnx(list(map(branch, range(count))), {"yes": np.array(True)})


def onnx_large(count: int) -> None:
    weight = np.ones((WIDTH, 2000 * count), np.float32)
    write_onnx([helper.make_node("MatMul", ["v0", "w"], ["y"])], {"w": weight})


@case(200, chain=onnx_chain, concat=onnx_concat, branches=onnx_branches, large=onnx_large)
def inspect_onnx(write: Callable[[int], None], size: int) -> Work:
    write(size)
    return command("inspect model.onnx")


def mxnet_deep(net: Any, count: int) -> None:
    x = net.var("data")
    for i in range(count):
        x = net.batch_norm(f"norm{i}", net.dense(f"dense{i}", x, WIDTH, WIDTH), WIDTH)


def mxnet_wide(net: Any, count: int) -> None:
    parts = [net.dense(f"dense{i}", net.var(f"x{i}"), WIDTH, WIDTH) for i in range(count)]
    net.op("Concat", "all", *parts, dim=1, num_args=count)


@case(50, deep=mxnet_deep, wide=mxnet_wide)
def load_mxnet(build: Callable[[Any, int], None], size: int) -> Work:
    build(net := MXNET["Checkpoint"](), size)
    paths = net.write(Path())
    return lambda: plait.mxnet.load(*paths)


if importlib.util.find_spec("torch"):
    import torch

    @case(200)
    def load_a_torch_file(count: int) -> Work:
        torch.save({f"layer.{i}": torch.ones(WIDTH) for i in range(count)}, "weights.pt")
        return lambda: plait.load("weights.pt")

    class Decay(torch.nn.Module):  # type: ignore[misc]
        def forward(self, x: Any) -> Any:
            return x * 0.99

    @case(30, layers=lambda: torch.nn.Linear(WIDTH, WIDTH), products=Decay)
    def from_torch(make: Callable[[], Any], count: int) -> Work:
        model = torch.nn.Sequential(*(make() for _ in range(count)))
        return lambda: plait.from_torch(model, torch.ones(2, WIDTH))


# Data


@case(5000)
def read_record_io(count: int) -> Work:
    Path("data.rec").write_bytes((struct.pack("<II", 0xCED7230A, 64) + bytes(64)) * count)

    def work() -> object:
        records = plait.data.RecordIO("data.rec", raw=True)
        return sum(len(records[i]) for i in range(0, count, 10))

    return work


@case(3000)
def read_idx(count: int) -> Work:
    header = struct.pack(">4I", 0x803, count, 28, 28)
    Path("train-images-idx3-ubyte").write_bytes(header + bytes(count * 28 * 28))
    Path("train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + bytes(count))
    return lambda: plait.data.FashionMNIST(root=".")


@case(2000)
def read_tokens(count: int) -> Work:
    np.zeros(count * 256 + 1, np.uint16).tofile("tokens")

    def work() -> object:
        windows = plait.data.TokenFile("tokens", 256, "uint16")
        return sum(len(windows[i][0]) for i in range(count))

    return work


@case(50)
def scan_an_image_folder(classes: int) -> Work:
    Image.new("RGB", (1, 1)).save(".first.png")
    for label in range(classes):
        Path(str(label)).mkdir()
        for i in range(20):
            Path(f"{label}/{i}.png").hardlink_to(".first.png")
    return lambda: plait.data.ImageFolder(".")


def chats(count: int) -> Iterable[str]:
    rows = ({"prompt": f"question {i}", "completion": "yes " * (1 + i % 9)} for i in range(count))
    return map(json.dumps, rows)


@case(
    2000,
    jsonl=lambda count: write_lines("data.jsonl", chats(count)),
    json=lambda count: write_lines("data.json", ["[", ",\n".join(chats(count)), "]"]),
    csv=lambda count: write_lines("data.csv", ["prompt,completion", *["a,b"] * count]),
    txt=lambda count: write_lines("data.txt", ["some words " * 100] * count),
)
def read_text(write: Callable[[int], Path], size: int) -> Work:
    path = write(size)
    return lambda: plait.text.read_records(path)


@case(10, verbatim="m.content", trimmed="m.content | trim")
def encode_a_conversation(content: str, turns: int) -> Work:
    template = LANGUAGE["TEMPLATE"].replace("m.content", f"({content})")
    tokenizer = plait.text.Tokenizer(LANGUAGE["write_tokenizer"](Path(), template))
    messages = LANGUAGE["chat"](*(f"{i} {'some words ' * 20}" for i in range(2 * turns)))
    return lambda: tokenizer.samples(plait.text.Record(1, messages=messages))


@case(20_000)
def pack_samples(count: int) -> Work:
    whole = plait.text.Sample(np.zeros(512, np.int32), np.ones(512, bool))
    samples = [whole[: 200 + i % 200] for i in range(count)]
    return lambda: plait.text.PackedRows(samples, 512)


# Commands


@case(
    40,
    jsonl=lambda count: write_lines("data.jsonl", chats(count)),
    txt=lambda count: write_lines("data.txt", ["some words " * 6] * count),
)
def finetune(write: Callable[[int], Path], size: int) -> Work:
    LANGUAGE["write_model"](Path("base"))
    return command(f"finetune base {write(size)} --output tuned --epochs 1 --batch-size 1")


@case(100)
def generate(tokens: int) -> Work:
    LANGUAGE["write_model"](Path("base"), max_position_embeddings=2 * tokens + 64)
    # With zeros it never gives the token that ends a text.
    zeros = {name: x * 0 for name, x in plait.load("base").items()}
    plait.save(zeros, "base/model.safetensors")
    return command(f"generate base --raw --prompt {'a' * tokens} --max-new-tokens {tokens}")


@case(2000)
def read_a_hostfile(count: int) -> Work:
    path = write_lines("hosts", (f"node{i} slots=8" for i in range(count)))
    return lambda: hostfile.read(path)


@case(2, ranks=lambda count: f"-n {count} true", output=lambda count: f"-n 2 seq {count}0000")
def launch(arguments: Callable[[int], str], size: int) -> Work:
    line = [sys.executable, "-m", "plait", "launch", *arguments(size).split()]
    return lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL)

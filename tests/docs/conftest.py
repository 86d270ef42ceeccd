"""Small stand-ins for the files that the manual's samples expect a reader to have."""

import shutil

import pytest

import plait
from plait import nn
from support.extension import build_example
from support.mxnet_files import small_resnet


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.types = nn.Embedding(8000, 4), nn.Embedding(2, 4)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return (self.words(input_ids) + self.types(token_type_ids)) * attention_mask[..., None]


def write_encoder(folder):
    examples = tuple(plait.zeros((1, 4), dtype=plait.int64) for _ in range(3))
    plait.onnx.export(
        Encoder(), examples, folder / "model.onnx", free_dims={0: "batch", 1: "length"}
    )


def write_graph(folder):
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    graph = plait.trace(model, plait.zeros((1, 1, 28, 28)), free_dims={0: "batch"})
    graph.save(folder / "model.plait")


def write_photos(folder):
    image = pytest.importorskip("PIL.Image")
    for colour in "blue", "red":
        (folder / "photos/train" / colour).mkdir(parents=True)
        image.new("RGB", (320, 240), colour).save(folder / "photos/train" / colour / "1.jpg")


def build_extension(folder):
    if not shutil.which("cmake"):
        pytest.skip("needs CMake and a C++ compiler")
    build_example(folder, f"-DPlait_DIR={plait.cmake_dir()}")


WRITERS = {
    "docs/adding-an-operator.md": build_extension,
    "docs/data.md": write_photos,
    "docs/from-mxnet.md": lambda folder: small_resnet().write(folder),
    "docs/graphs.md": write_graph,
    "docs/onnx.md": write_encoder,
}


@pytest.fixture
def folder_for(tmp_path_factory):
    """Gives a new folder in which to run a page's samples."""

    def make(page):
        folder = tmp_path_factory.mktemp("page")
        if page in WRITERS:
            WRITERS[page](folder)
        return folder

    return make

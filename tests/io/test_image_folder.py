import struct
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

import plait
from plait.data import DataLoader, ImageFolder
from plait.data import transforms as T
from support.processes import run_python


def write(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (3, 2), (255, 0, 51))).save(path, **options)
    return path


def names(dataset):
    return [(path.removeprefix(f"{dataset.root}/"), label) for path, label in dataset.samples]


def test_a_folder_as_people_have_it(tmp_path):
    for name in "dog/B.JPG", "dog/a.jpeg", "dog/2020/c d.PNG", "cat/x.webp", "cat/y.jfif":
        write(tmp_path / name)
    for stray in ".ipynb_checkpoints/a.jpg", "__MACOSX/a.jpg", "dog/._a.jpg", "dog/@eaDir/a.jpg":
        write(tmp_path / stray)
    for other in ".DS_Store", "labels.csv", "cat/Thumbs.db", "cat/x.webp:Zone.Identifier":
        (tmp_path / other).write_text("text")
    (tmp_path / "dog/up").symlink_to(tmp_path)
    (tmp_path / "wolf").symlink_to(tmp_path / "dog/2020")
    dataset = ImageFolder(tmp_path)
    assert dataset.classes == ["cat", "dog", "wolf"]
    assert names(dataset) == [
        ("cat/x.webp", 0),
        ("cat/y.jfif", 0),
        ("dog/2020/c d.PNG", 1),
        ("dog/B.JPG", 1),
        ("dog/a.jpeg", 1),
        ("wolf/c d.PNG", 2),
    ]
    [(images, labels)] = DataLoader(dataset, 6, num_workers=1)
    assert (images.shape, labels.dtype) == ((6, 3, 2, 3), plait.int64)
    assert labels.tolist() == dataset.targets
    np.testing.assert_allclose(images[2, :, 0, 0], [1, 0, 0.2])


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_labels_do_not_depend_on_how_accents_are_stored(tmp_path, form):
    for name in "éclair", "flan":
        write(tmp_path / unicodedata.normalize(form, f"{name}/crème.png"))
    dataset = ImageFolder(tmp_path, target_transform=lambda label: -label)
    assert dataset.class_to_idx == {"flan": 0, "éclair": 1}
    assert [label for _, label in dataset] == [0, -1]


def palette_image():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "colour"),
    [
        ("grey.jpg", Image.new("L", (8, 8), 77), {}, (77, 77, 77)),
        ("bits.png", Image.new("1", (8, 8), 1), {}, (255, 255, 255)),
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (255, 0, 55, 0)), {}, (0, 255, 200)),
        ("alpha.png", Image.new("RGBA", (8, 8), (255, 0, 0, 51)), {}, (255, 204, 204)),
        ("grey-alpha.png", Image.new("LA", (8, 8), (0, 0)), {}, (255, 255, 255)),
        ("palette.gif", palette_image(), {}, (10, 20, 30)),
        ("clear.png", palette_image(), {"transparency": b"\xff\0"}, (255, 255, 255)),
        ("misnamed.jpg", palette_image(), {"format": "PNG"}, (10, 20, 30)),
    ],
)
def test_every_kind_of_image_becomes_rgb(tmp_path, name, image, options, colour):
    write(tmp_path / "a" / name, image, **options)
    pixels, _ = ImageFolder(tmp_path, np.asarray)[0]
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (8, 8, 3)), atol=1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1), (0, 0)])
def test_a_photo_is_turned_upright(tmp_path, suffix, orientation, turns):
    stored = np.kron(np.array([[0, 50, 100], [150, 200, 250]], np.uint8), np.ones((8, 8), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = orientation
    write(tmp_path / f"a/photo.{suffix}", Image.fromarray(stored), exif=exif)
    pixels, _ = ImageFolder(tmp_path, np.asarray)[0]
    np.testing.assert_allclose(pixels[..., 0], np.rot90(stored, turns), atol=1)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"",
        lambda whole: b"<html>Not found</html>",
        lambda whole: b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n",
    ],
)
def test_a_broken_image_raises_with_its_path(tmp_path, damage, workers):
    path = write(tmp_path / "a/cassé.jpg", Image.effect_mandelbrot((99, 99), (-2, -1, 1, 1), 50))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"'{path}' (is not an image|cannot be decoded: image)"):
        list(DataLoader(ImageFolder(tmp_path), num_workers=workers))


def exif_of(*entries):
    """From tags, types, counts and values, which Pillow would not write."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in sorted(entries))
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


@pytest.mark.parametrize("suffix", ["png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_orientation_is_applied_once_whatever_the_other_tags_are(tmp_path, suffix, orientation):
    stored = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3))
    turned = (0x0112, 3, 1, struct.pack("<I", orientation))
    resolution_as_text = (0x011B, 2, 4, b"300\0")
    sound = write(tmp_path / f"a/1.{suffix}", stored, exif=exif_of(turned), lossless=True)
    write(
        tmp_path / f"a/2.{suffix}", stored, exif=exif_of(turned, resolution_as_text), lossless=True
    )
    with Image.open(sound) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    for image, _ in ImageFolder(tmp_path, ImageOps.exif_transpose):
        np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"Exif\0\0not a TIFF header", exif_of((0x0112, 2, 3, b"up\0\0"))])
def test_an_image_with_no_readable_orientation_stays_as_stored(tmp_path, suffix, exif):
    write(tmp_path / f"a/odd.{suffix}", exif=exif)
    assert ImageFolder(tmp_path)[0][0].shape == (3, 2, 3)


LEVELS = np.array([[0, 1, 2, 255], [256, 4095, 40_000, 65_535]])


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "i4")]
)
def test_a_16_bit_image_keeps_every_level_and_batches_with_others(tmp_path, name, dtype):
    write(tmp_path / "a" / name, Image.fromarray(LEVELS.astype(dtype)))
    write(tmp_path / "a/b.png", Image.new("RGB", (4, 2)))
    [(images, _)] = DataLoader(ImageFolder(tmp_path), 2)
    assert (images.shape, images.dtype) == ((2, 3, 2, 4), plait.float32)
    np.testing.assert_allclose(images[0], [LEVELS / 65_535] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (T.RandomHorizontalFlip(1), [LEVELS[:, ::-1]] * 3),
        (T.RandomRotation((180, 180)), [LEVELS[::-1, ::-1]] * 3),
        (T.CenterCrop(2), [LEVELS[:, 1:3]] * 3),
        (T.Resize((1, 4)), [LEVELS.mean(0, keepdims=True)] * 3),
        (
            T.ColorJitter(brightness=(2, 2), saturation=1, hue=0.5),
            [(2 * LEVELS).clip(0, 65_535)] * 3,
        ),
        (T.ColorJitter(contrast=(0.5, 0.5)), [(LEVELS + LEVELS.mean()) / 2] * 3),
        (T.Grayscale(), [LEVELS]),
        (lambda image: image.convert("RGB"), [LEVELS // 257 * 257] * 3),
    ],
)
def test_transforms_keep_the_depth(tmp_path, transform, expected):
    write(tmp_path / "a/a.png", Image.fromarray(LEVELS.astype("u2")))
    image, _ = ImageFolder(tmp_path, T.Compose([transform, T.ToTensor()]))[0]
    np.testing.assert_allclose(image.numpy() * 65_535, expected, rtol=1e-5)


def test_floats_wide_integers_and_deep_transparency(tmp_path):
    write(tmp_path / "a/1.tif", Image.new("F", (2, 2), -2.5))
    write(tmp_path / "a/2.tif", Image.new("I", (2, 2), 3 * 65_535))
    write(tmp_path / "a/3.png", Image.new("I;16", (2, 2), 300), transparency=300)
    for (image, _), expected in zip(ImageFolder(tmp_path), [-2.5, 3, 1], strict=True):
        np.testing.assert_allclose(image, np.full((3, 2, 2), expected), rtol=1e-6)


def test_to_tensor_takes_every_depth():
    words = LEVELS.astype("u2")
    for image in words, Image.fromarray(words):
        np.testing.assert_allclose(T.ToTensor()(image), [LEVELS / 65_535], rtol=1e-6)
    assert T.ToTensor()(Image.new("1", (1, 1), 1)).tolist() == [[[1]]]


def test_classes_keep_their_labels_in_a_folder_that_lacks_some(tmp_path):
    write(tmp_path / "dog/a.png")
    (tmp_path / "cat").mkdir()
    with pytest.raises(ValueError, match="cat' has no images"):
        ImageFolder(tmp_path)
    assert ImageFolder(tmp_path, classes=["ant", "cat", "dog"]).targets == [2]
    with pytest.raises(ValueError, match="dog' has images, but is not among classes"):
        ImageFolder(tmp_path, classes=["cat", "Dog"])
    with pytest.raises(ValueError, match="a name twice"):
        ImageFolder(tmp_path, classes=["dog", "dog"])


def test_images_that_are_left_out_are_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ImageFolder(tmp_path / "absent")
    write(tmp_path / "loose.png")
    with pytest.raises(ValueError, match=r"a folder of images for each class.*loose\.png"):
        ImageFolder(tmp_path)
    write(tmp_path / "a/a.png")
    (tmp_path / "a/phone.HEIC").touch()
    with pytest.warns(UserWarning) as warnings:
        assert len(ImageFolder(tmp_path)) == 1
    assert ["phone.HEIC" in str(each.message) for each in warnings] == [True, False]


def test_only_images_need_pillow():
    outcome = run_python("""
        import sys
        sys.modules["PIL"] = None
        import plait
        print(len(list(plait.data.DataLoader(range(3)))))
        plait.data.ImageFolder(".")
    """)
    assert outcome.stdout == "3\n"
    assert "pip install pillow" in outcome.stderr

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from cnnctl.core.errors import InputError
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.reading import read_mask
from cnnctl.data.masks.writing import write_mask_bands
from cnnctl.program.primitives import VOID

COLOURS = np.array([(0, 0, 0), (0, 128, 0), (128, 0, 0), (224, 224, 192)], np.uint8)


def scene(index=0, classes=3, zoom=1):
    """Discs of classes 1 and 2 that do not touch."""
    image = Image.new("L", (96 * zoom, 64 * zoom))
    pen = ImageDraw.Draw(image)
    pen.circle(((22 + index) * zoom, 30 * zoom), (14 + index % 4) * zoom, fill=1)
    pen.circle((72 * zoom, (24 + index) * zoom), 15 * zoom, fill=classes - 1)
    return np.array(image)


def painted(classes, marks, dtype=np.uint8):
    return np.array(marks, dtype)[classes]


def with_palette(indices, colours):
    image, palette = Image.fromarray(indices), np.zeros((256, 3), np.uint8)
    palette[list(colours)] = list(colours.values())
    image.putpalette(palette.tobytes())
    return image


@pytest.mark.parametrize(
    ("values", "dtype", "marks"),
    [
        ([0, 1], np.uint8, [0, 1]),
        ([0, 255], np.uint8, [0, 255]),
        ([False, True], bool, [0, 255]),
        ([1, 2, 3], np.uint8, [1, 2, 3]),
        ([0, 128, 255], np.uint8, [0, 128, 255]),
        ([0, 254, 255], np.uint8, [0, 254, 255]),
        ([0, 300, 65535], np.uint16, [0, 300, 65535]),
        ([(0, 0, 0), (255, 255, 255)], np.uint8, [0, 255]),
        (COLOURS[:3], np.uint8, [0, "#008000", "#800000"]),
        ([(0, 0, 0, 0), (0, 0, 0, 255), (9, 0, 0, 255)], np.uint8, ["transparent", 0, "#090000"]),
    ],
)
def test_masks_are_written_as_they_were_read(read, reporter, values, dtype, marks):
    scenes = [scene(index, len(values)) for index in range(3)]
    coding, classes = read([painted(each, values, dtype) for each in scenes])
    assert coding.marks == marks
    assert not reporter.lines
    np.testing.assert_array_equal(classes, scenes)
    write_mask_bands(Path("out.png"), classes[0].shape, [classes[0]], coding)
    assert Image.open("out.png").mode == Image.open("0.png").mode
    np.testing.assert_array_equal(Image.open("out.png"), Image.open("0.png"))
    write_mask_bands(Path("bands.png"), (64, 96), np.split(classes[0], [1, 50]), coding)
    np.testing.assert_array_equal(Image.open("bands.png"), Image.open("0.png"))


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("void", [None, [255], ["#e0e0c0"], ["224,224,192"]])
def test_a_palette_with_a_void_border(read, void, suffix):
    indices = scene()
    indices[:3] = 255
    colours = dict(zip((0, 2, 1, 255), COLOURS, strict=True))
    coding, classes = read([with_palette(indices, colours)], void, suffix)
    assert (coding.marks, coding.palette) == ([0, 1, 2], [0, "#800000", "#008000"])
    np.testing.assert_array_equal(classes[0], indices)
    for other in (Image.fromarray(indices), Image.open(f"0.{suffix}").convert("RGB")):
        other.save("other.png")
        np.testing.assert_array_equal(read_mask(Mask(("other.png",)), coding), indices)
    write_mask_bands(Path("out.png"), scene().shape, [scene()], coding)
    np.testing.assert_array_equal(Image.open("out.png"), scene())
    np.testing.assert_array_equal(
        Image.open("out.png").convert("RGB"), painted(scene(), COLOURS[[0, 2, 1]])
    )


def test_a_palette_of_each_file_s_own(read):
    first = with_palette(scene(), dict(enumerate(COLOURS[:3])))
    second = with_palette(2 - scene(), dict(enumerate(COLOURS[2::-1])))
    _, classes = read([first, second])
    np.testing.assert_array_equal(classes, [scene()] * 2)


def test_a_palette_that_shows_nothing(read):
    _, classes = read([with_palette(scene(), {0: (0, 0, 0)})])
    np.testing.assert_array_equal(classes[0], scene())


def test_gifs_keep_their_grey(read):
    coding, classes = read([painted(scene(classes=2), [0, 255])], suffix="gif")
    np.testing.assert_array_equal(classes[0], scene(classes=2))
    write_mask_bands(Path("out.png"), classes[0].shape, [classes[0]], coding)
    np.testing.assert_array_equal(Image.open("out.png").convert("L"), classes[0] * 255)


def test_two_classes_saved_in_every_way(read, rng):
    flags = scene(classes=2)
    white = flags * 255
    tifffile.imwrite("float.tif", flags.astype(np.float32))
    Image.fromarray(white).save("lossy.jpg")
    Image.fromarray(white).save("own.gif")
    photo = rng.integers(0, 256, (64, 96, 3), np.uint8)
    ways = [flags, white, flags > 0, flags * np.uint16(65535), np.dstack([white] * 3)]
    ways += [np.dstack([white] * 4), np.dstack([photo, white]), "float.tif", "lossy.jpg", "own.gif"]
    coding, classes = read(ways)
    assert coding.marks == [0, 255]
    np.testing.assert_array_equal(classes, [flags] * len(ways))
    for way in (flags, white):
        one, _ = read([way])
        read(ways)
        for name in [f"{index}.png" for index in range(7)] + ways[7:]:
            np.testing.assert_array_equal(read_mask(Mask((name,)), one), flags)


def test_levels_of_8_and_of_16_bits(read):
    levels = painted(scene(), [0, 128, 255])
    coding, classes = read([levels, levels, levels * np.uint16(257)])
    assert coding.marks == [0, 128, 255]
    np.testing.assert_array_equal(classes, [scene()] * 3)


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize(
    "marks",
    [[0, 255], [0, 128, 255], [0, 255, 128], [0, 38, 75], COLOURS[:3], COLOURS[:3] // 128 * 255],
)
def test_jpeg(read, marks, quality):
    scenes = [scene(index, len(marks)) for index in range(6)]
    coding, classes = read([painted(each, marks) for each in scenes], None, "jpg", quality=quality)
    assert len(coding.classes) == len(marks)
    order = np.array([classes[0][place] for place in ((0, 0), (30, 22), (24, 72))])
    assert np.mean(order[np.array(scenes)] == classes) > 0.99
    assert not (np.array(classes)[:, :, 50:] == order[1]).any() or len(marks) == 2


@pytest.mark.parametrize("blur", ["box", "lanczos", "bilinear", 1, 2])
@pytest.mark.parametrize("marks", [[0, 255], [0, 128, 255], [(0, 0, 0), (128, 0, 0), (255, 0, 0)]])
def test_soft_edges_make_no_middle_class(read, reporter, marks, blur):
    images = []
    for index in range(4):
        if isinstance(blur, int):
            image = Image.fromarray(painted(scene(index, len(marks)), marks))
            images.append(image.filter(ImageFilter.GaussianBlur(blur)))
        else:
            image = Image.fromarray(painted(scene(index, len(marks), 2), marks))
            images.append(image.resize((96, 64), Image.Resampling[blur.upper()]))
    coding, classes = read(images)
    assert len(coding.classes) == len(marks)
    assert "blurred edges" in reporter.lines[0]
    assert set(np.unique(np.array(classes)[:, :, 50:])) == {0, len(marks) - 1}
    assert np.mean(np.array(classes) == [scene(index, len(marks)) for index in range(4)]) > 0.98


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_blurred_vessels_without_an_inside(read, suffix):
    image = Image.new("L", (384, 256))
    for offset in range(0, 300, 50):
        ImageDraw.Draw(image).line((offset, 0, offset + 70, 255), 255, 7)
    image = image.resize((96, 64), Image.Resampling.BOX)
    coding, classes = read([image], suffix=suffix)
    assert coding.marks == [0, 255]
    assert np.mean(classes[0] == (np.asarray(image) > 127)) > 0.99


@pytest.mark.parametrize("marks", [[0, 1, 2, 3, 4], [0, 128, 255, 0, 0], [*COLOURS, (0, 0, 255)]])
def test_thin_lines_that_were_drawn_stay_classes(read, marks):
    classes = scene()
    classes[classes == 1] = 0
    classes[2], classes[5], classes[60] = 1, 3, 4
    coding, _ = read([painted(classes, marks)])
    assert len(coding.classes) == len(np.unique(marks, axis=0))


def cells(numbers, dtype):
    pixels = np.zeros((120, 120), dtype)
    for place, number in enumerate(numbers):
        top, left = 6 * (place // 20), 6 * (place % 20)
        pixels[top : top + 5, left : left + 5] = number
    return pixels


@pytest.mark.parametrize(
    ("files", "dtype"),
    [
        ([range(1, n) for n in (3, 5, 8, 6)], np.uint8),
        ([range(1, n) for n in (256, 200, 100)], np.uint8),
        ([range(1, 400)], np.uint16),
        ([range(n, n + 20) for n in (100, 900, 2000)], np.uint16),
    ],
)
def test_numbered_objects_are_merged(read, reporter, files, dtype):
    masks = [cells(numbers, dtype) for numbers in files]
    coding, classes = read(masks)
    assert coding.classes == ["background", "object"]
    np.testing.assert_array_equal(classes, np.array(masks) > 0)
    assert "number their objects" in reporter.lines[0]


def test_classes_that_recur_are_not_numbered_objects(read):
    coding, _ = read([cells([*range(1, n), *[0] * 40] * 2, np.uint8) for n in (3, 5, 8, 6)])
    assert coding.marks == list(range(8))


def test_void(read):
    masks = [painted(scene(), [0, 1, 255])]
    assert read(masks)[0].void == [255]
    assert read(masks, [])[0].marks == [0, 1, 255]
    np.testing.assert_array_equal(read(masks, ["0"])[1][0], painted(scene(), [VOID, 0, 1]))
    tifffile.imwrite("signed.tif", painted(scene(), [0, 1, -1], np.int16))
    np.testing.assert_array_equal(read(["signed.tif"], [-1])[1], masks)
    with pytest.raises(InputError, match=r"hold -1.*data\.void"):
        read(["signed.tif"])
    with pytest.raises(InputError, match=r"data\.void: found 'red'"):
        read(masks, ["red"])
    with pytest.raises(InputError, match="only 0 beside the void 255"):
        read([painted(scene(), [0, 255, 255])], [255])


@pytest.mark.parametrize(
    ("known", "new", "name", "named"),
    [
        ([0, 1, 1], [0, 1, 2], "a.png", "2"),
        ([0, 1, 1], [0, 1, 255], "a.png", "255"),
        ([0, 255, 255], [0, 1, 255], "a.png", "1"),
        ([0, 255, 255], [0, 1, 2], "a.png", "1, 2"),
        ([0, 255, 255], [0, 128, 255], "a.png", "128"),
        ([0, 255, 255], [0, 128, 255], "a.jpg", "128"),
        ([0, 128, 255], [0, 1, 2], "a.png", "1, 2"),
        (COLOURS[:3], COLOURS[1:], "a.png", "#e0e0c0"),
    ],
)
def test_an_unknown_mark_is_named(read, known, new, name, named):
    coding, _ = read([painted(scene(), known)])
    Image.fromarray(painted(scene(), new)).save(name)
    with pytest.raises(InputError, match=f"{name}: marks {named}, which no training mask"):
        read_mask(Mask((name,)), coding)


def test_photos_are_not_masks(read, rng):
    with pytest.raises(InputError, match="a picture and not a mask"):
        read([rng.integers(0, 256, (32, 32, 3), np.uint8)])


@pytest.mark.parametrize("marks", [[0], [0, "red"], [0, 70000], [0, "#ff0000"]])
def test_a_damaged_coding_is_refused(marks):
    with pytest.raises(ValueError, match=r"mark|found"):
        MaskCoding(form="grey", classes=["a", "b"], marks=marks)


def test_gifs_of_one_kind_each(read):
    images = [Image.fromarray(painted(scene(classes=2), COLOURS[[0, kind]])) for kind in (1, 2, 1)]
    _, classes = read(images, suffix="gif")
    assert [each.max() for each in classes] == [1, 2, 1]


def test_a_void_index_that_looks_like_the_background(read):
    indices = scene()
    indices[:3] = 255
    _, classes = read([with_palette(indices, {1: (255, 255, 255), 2: (9, 0, 0)})], [255])
    np.testing.assert_array_equal(classes[0], indices)


def test_ones_beside_a_blurred_white(read):
    flags = scene(classes=2)
    Image.fromarray(flags * 255).save("lossy.jpg")
    coding, classes = read([flags, flags, "lossy.jpg"])
    assert (coding.marks, coding.void) == ([0, 1], [])
    np.testing.assert_array_equal(classes, [flags] * 3)


def test_levels_of_alpha(read):
    _, classes = read([painted(scene(), [(0, 0, 0, 0), (0, 0, 0, 128), (0, 0, 0, 255)])])
    np.testing.assert_array_equal(classes[0], scene())


def test_a_void_colour_that_jpeg_shifted(read):
    coding, classes = read([painted(scene(), COLOURS[:3])], ["#008000"], "jpg")
    assert coding.classes == ["#000000", "#800000"]
    assert classes[0][30, 22] == VOID


@pytest.mark.parametrize("radius", [4, 12])
def test_feathered_edges(read, radius):
    flags = scene(classes=2, zoom=6)
    coding, classes = read([Image.fromarray(flags * 255).filter(ImageFilter.GaussianBlur(radius))])
    assert coding.marks == [0, 255]
    assert np.mean(classes[0] == flags) > 0.99


@pytest.mark.parametrize("white", [1, 255])
def test_small_jpegs(read, white):
    flags = [scene(index, 2)[::3, ::3] for index in range(6)]
    coding, classes = read(
        [each * white for each in flags], suffix="jpg", quality=100 - white // 10
    )
    assert coding.marks == [0, white]
    assert np.mean(np.array(classes) == flags) > 0.95

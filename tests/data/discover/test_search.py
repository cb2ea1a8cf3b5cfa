"""`init` stops where the files do not settle the task, and a manifest is the way on."""

import csv
import json
import zipfile
from itertools import combinations, cycle
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from cnnctl.core.errors import InputError
from cnnctl.data.discover.refusal import NoLayoutError
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.sources import DataRequest, find_data


def chosen(path="set", **options):
    result = find_data(draft := Draft(), DataRequest(Path(path), **options))
    return draft.task, result["layout"], result["files"]


@pytest.mark.parametrize(
    ("photos", "masks", "reason"),
    [
        ("{}.jpg", "", "--task anomaly .* --task autoencoder"),
        ("holiday/{}.jpg", "", "--task anomaly .* --task autoencoder"),
        ("train/images/{}.jpg test/images/{}.jpg", "", "neither two classes nor masks"),
        ("imagesTr/a{}.jpg other/b{}.jpg", "", "imagesTr/ is not named as a class"),
        ("cat/{}.jpg dog/{}.jpg test/{}.jpg", "", "test/ is not named as a class"),
        ("cat/{}.jpg dog/{}.jpg v1/cat/{}.jpg v1/dog/{}.jpg", "", "v1/ holds folders for the"),
        ("cork/good/{}.jpg cork/bad/{}.jpg nut/good/{}.jpg nut/bad/{}.jpg", "", "holds bad, good"),
        ("case{}/photo.jpg", "", "only one picture"),
        ("b{0}/b{0}_t1.png b{0}/b{0}_t2.png", "b{0}/b{0}_seg.png", "seem to be cases"),
        ("good/{}.jpg bad/{}.jpg", "mask/{}.png", "fit several folders"),
        ("scans/{}.jpg", "outlines/{}.png", "outlines/ seems to hold masks"),
        ("rgb/rgb_{}.png", "semantic/semantic_{}.png", "semantic/ seems to hold masks"),
        ("cat/{}.jpg dog/{}.jpg results/{}.png", "", "results/ is not named as a class"),
        ("images/{}.jpg more/x{}.jpg", "masks/{}.png", "4 pictures with no role"),
        ("images/{}.jpg", "road_masks/{}.png car_masks/{}.png", "several kinds of masks"),
        ("scans/{}.jpg more/x{}.jpg", "masks/{}.png", "only the pictures in scans have masks"),
        ("a/train/x/{}.jpg a/test/x/{}.jpg b/{}.jpg", "", "sets with their own tests"),
    ],
)
def test_a_doubtful_folder_is_refused_with_a_manifest_for_it(save, photos, masks, reason):
    save(photos, masks)
    with pytest.raises(NoLayoutError, match=reason) as caught:
        chosen()
    shown = [line.strip() for line in str(caught.value).split("filled in:\n")[1].splitlines()[:-1]]
    rows = list(csv.DictReader(shown))
    assert rows and all(Path("set", row["image"]).is_file() for row in rows)


@pytest.mark.parametrize("names", ["results methods", "valid invalid", "benign normal", "0 1 2"])
def test_folders_with_odd_names_are_classes(save, names):
    save(" ".join(f"{name}/{{}}.jpg" for name in names.split()))
    assert chosen()[:2] == ("classification", "class folders")


def stretch(pattern, size=(16, 32)):
    for path in Path("set").glob(pattern):
        Image.open(path).resize(size, Image.Resampling.NEAREST).save(path)


def test_flat_pages_are_a_class_beside_photos_of_another_shape(save):
    save("photo/photo_{}.jpg", "page/page_{}.png")
    stretch("page/*")
    assert chosen()[0] == "classification"


def test_flat_files_with_the_stems_of_photos_are_doubted_in_any_shape(save):
    save("scans/{}.jpg", "drawn/{}.png")
    stretch("drawn/*")
    with pytest.raises(NoLayoutError, match="drawn/ seems to hold masks"):
        chosen()


@pytest.mark.parametrize("name", ["{}_outline", "{}roi", "{0}-v{0}", "outline_{}"])
def test_masks_with_an_unknown_word_in_class_folders_are_left_out(save, name):
    save("a/{}.png a/1{}.png b/{}.png", f"a/{name}.png b/{name}.png")
    files = {"inputs": 12, "annotations": 0, "a mask": 8}
    assert chosen() == ("classification", "class folders", files)


def test_flipped_and_enlarged_photos_are_no_masks(save):
    save("a/{}.png a/{}_flip.png a/{}_large.png b/{}.png")
    stretch("a/*_large.png", (80, 64))
    assert chosen()[2] == {"inputs": 16, "annotations": 0}


def test_drawings_beside_one_photo_are_no_masks(save):
    save("a/plan.png b/{}.png", "a/plan_{}.png")
    assert chosen()[2] == {"inputs": 9, "annotations": 0}


def test_classes_with_commas_come_back_from_a_manifest(save, load):
    names = ["crack, large", "crack, small", "dent, large", "dent, small"]
    for name in names:
        save("new/{}.jpg")
        Path("set/new").rename(f"set/{name}")
    assert chosen(manifest=Path("m.csv"))[0] == chosen("m.csv")[0] == "classification"
    assert load("m.csv", train_rate=1).preprocessing.targets.names == names


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ('tags 0,a 1,"a,b" 2,"a,b" 3,b', ["a", "b"]),
        ("tags 0,a 1,a|b 2,a|b 3,b", ["a", "b"]),
        ("tags 0,a 1,a 1,b 2,a 2,b 3,b", ["a", "b"]),
        ('tags 0,"a,x" 1,"a,x" 1,b 2,"a,x" 2,b 3,b', ["a,x", "b"]),
        ('"a,x",b 0,1,0 1,1,1 2,1,1 3,0,1', ["a,x", "b"]),
    ],
)
def test_a_multilabel_set_comes_back_from_a_manifest(save, load, table, names):
    save("{}.jpg")
    header, *rows = table.split()
    rows = [row.replace(",", ".jpg,", 1) for row in rows]
    Path("set/metadata.csv").write_text("\n".join([f"file_name,{header}", *rows]))
    assert chosen(manifest=Path("m.csv"))[0] == chosen("m.csv")[0] == "multilabel"
    dataset = load("m.csv", "multilabel", train_rate=1)
    assert dataset.preprocessing.targets.names == names
    assert sorted(dataset.train.targets.values.tolist()) == [[0, 1], [1, 0], [1, 1], [1, 1]]


@pytest.mark.parametrize(
    ("header", "row", "task"),
    [
        ("Image;Mask;note", "a\\{0}.jpg;b\\m{0}.png;x", "segmentation"),
        ("image_path,mask_path", "{1}/a/{0}.jpg,{1}/b/m{0}.png", "segmentation"),
        ("image,mask", "C:\\me\\a\\{0}.jpg,C:\\me\\b\\m{0}.png", "segmentation"),
        ("Image,Label,note", "a/{0}.jpg,kind {2},x", "classification"),
    ],
)
def test_a_manifest_written_by_hand(save, load, header, row, task):
    save("a/{}.jpg", "b/m{}.png")
    rows = [row.format(number, Path("set").absolute(), number % 2) for number in range(4)]
    Path("set/manifest.csv").write_text("\n".join([header, *rows]), "utf-8-sig")
    found, layout, files = chosen()
    assert (found, layout, files["inputs"], sum(files.values())) == (task, "manifest", 4, 9)
    assert len(load("set", task, train_rate=1).train) == 4


@pytest.mark.parametrize(("name", "column"), [("m.csv", "group"), ("manifest.csv", "patient_id")])
def test_a_manifest_with_further_columns_keeps_its_groups(save, load, name, column):
    save(" ".join(f"{group}{{}}.jpg" for group in "abcdefghijkl"))
    names = [path.name for path in sorted(Path("set").iterdir())]
    rows = [f"{each},{'xy'[ord(each[0]) % 2]},{each[0]},seen" for each in names]
    Path("set", name).write_text("\n".join([f"image,label,{column},note", *rows]))
    find_data(draft := Draft(), DataRequest(Path("set", name)))
    dataset = load(draft.sources["train"], train_rate=0.75)
    train, test = (
        {Path(each).name[0] for each in split.names(slice(None))}
        for split in (dataset.train, dataset.test)
    )
    assert test and not train & test


def test_no_manifest_is_written_that_would_lose_a_target(save):
    save("{}.jpg")
    rows = [f"{number}.jpg,{number}.5,{number}.25" for number in range(4)]
    Path("set/metadata.csv").write_text("\n".join(["file_name,x,y", *rows]))
    with pytest.raises(InputError, match="one number for each picture"):
        chosen(targets=["x", "y"], manifest=Path("m.csv"))


def test_the_manifest_of_a_parquet_file_leads_to_its_pictures(save, load):
    save("{}.jpg")
    cells = [{"bytes": path.read_bytes(), "path": None} for path in sorted(Path("set").iterdir())]
    pl.DataFrame({"image": cells, "label": list("abab")}).write_parquet("d.parquet")
    chosen("d.parquet", targets=["label"], manifest=Path("m.csv"))
    assert chosen("m.csv")[:2] == ("classification", "manifest")
    assert len(load("m.csv", train_rate=1).train) == 4


def test_two_layouts_are_refused_until_the_masks_are_named(save):
    save("images/{}.jpg")
    shape = {"label": "cell", "points": [[4, 2], [9, 2], [9, 8]]}
    Path("set/drawn").mkdir()
    for index in range(4):
        Path(f"set/drawn/{index}.json").write_text(json.dumps({"shapes": [shape]}))
    outline = {"image_id": 0, "category_id": 1, "segmentation": [[4, 2, 9, 2, 9, 8]]}
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 16, "width": 20} for n in range(4)]
    coco = {"images": images, "categories": [{"id": 1, "name": "a"}], "annotations": [outline]}
    Path("set/all.json").write_text(json.dumps(coco))
    with pytest.raises(NoLayoutError, match="fits several layouts"):
        chosen()
    assert chosen(masks=Path("set/drawn"))[:2] == ("segmentation", "LabelMe")
    assert chosen("set/all.json")[1] == "pictures with a file of annotations"


def test_the_manifest_of_a_refusal_works_once_it_is_filled_in(save, load):
    save("a{}.jpg b{}.jpg")
    with pytest.raises(NoLayoutError):
        chosen(manifest=Path("m.csv"))
    header, *rows = Path("m.csv").read_text().splitlines()
    assert (header, rows[0], len(rows)) == ("image,label", "set/a0.jpg,", 8)
    Path("m.csv").write_text("\n".join([f"{header},group", *(f"{r}{r[4]},{r[5]}" for r in rows)]))
    assert chosen("m.csv") == ("classification", "manifest", {"inputs": 8, "annotations": 1})
    dataset = load("m.csv", train_rate=0.75)
    assert dataset.preprocessing.targets.names == ["a", "b"]
    assert len({Path(name).name[1] for name in dataset.test.names(slice(None))}) == 1
    with pytest.raises(InputError, match="never overwritten"):
        chosen("m.csv", manifest=Path("m.csv"))


def test_an_empty_mask_cell_is_background_only_if_its_label_says_so(save, load):
    save("{}.jpg", "m{}.png")
    rows = ["image,mask,label", "0.jpg,m0.png,cat", "1.jpg,m1.png,cat", "1.jpg,m2.png,dog"]
    Path("set/manifest.csv").write_text("\n".join([*rows, "2.jpg,,"]))
    with pytest.raises(InputError, match=r"2\.jpg: its mask is empty"):
        load("set", "segmentation", train_rate=1)
    Path("set/manifest.csv").write_text("\n".join([*rows, "2.jpg,,background"]))
    dataset = load("set", "segmentation", train_rate=1)
    assert dataset.preprocessing.targets.names == ["background", "cat", "dog"]
    assert dataset.train.targets.pixel_counts[:, 1:].tolist() == [[30, 0], [5, 30], [0, 0]]


def test_the_manifest_of_a_zip_names_the_zip(save, load):
    save("cat/{}.jpg dog/{}.jpg")
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for path in sorted(Path("set").rglob("*.jpg")):
            archive.write(path, path.relative_to("set"))
    chosen("pets.zip", manifest=Path("out/m.csv"))
    assert Path("out/m.csv").read_text().splitlines()[1] == "../pets.zip/cat/0.jpg,cat"
    assert len(load("out/m.csv", train_rate=1).train) == 8


@pytest.mark.parametrize(
    ("photos", "masks", "tested", "marked"),
    [
        ("good/{}.jpg crack/{}.jpg", "mask/crack/{}.png", 0, 4),
        ("train/good/cork/{}.jpg train/good/nut/{}.jpg", "", 0, 0),
        ("Images/Normal/{}.jpg Images/Anomaly/{}.jpg", "Masks/Anomaly/{}.png", 0, 4),
        ("normal/n{}.jpg abnormal/a{}.jpg", "masks/a{}.png", 0, 4),
        ("train/good/a/{}.jpg train/good/b/{}.jpg test/good/{}.jpg test/cut/{}.jpg", "", 8, 0),
        ("a/train/good/{}.jpg a/test/cut/{}.jpg b/train/good/{}.jpg b/test/good/{}.jpg", "", 8, 0),
        (
            "a/train/good/{}.jpg a/test/cut/{}.jpg b/train/good/{}.jpg b/test/cut/{}.jpg",
            "a/ground_truth/cut/{}_mask.png b/ground_truth/cut/{}_mask.png",
            8,
            8,
        ),
        (
            "train/good/{}.png validation/good/{}.png test/good/{}.png test/odd/{}.png",
            "ground_truth/odd/{}/0.png ground_truth/odd/{}/1.png",
            8,
            8,
        ),
    ],
)
def test_sets_of_good_and_faulty_pictures(save, photos, masks, tested, marked):
    save(photos, masks)
    assert chosen(manifest=Path("m.csv"))[0] == chosen("m.csv")[0] == "anomaly"
    rows = list(csv.DictReader(Path("m.csv").read_text().splitlines()))
    assert len({row["image"] for row in rows if row.get("split") == "test"}) == tested
    pairs = [(Path(row["image"]), row["mask"]) for row in rows if row.get("mask")]
    assert len(pairs) == marked
    assert all(f"/{image.stem}" in mask for image, mask in pairs)
    assert all(mask[:6] == image.as_posix()[:6] for image, mask in pairs if "a/train" in photos)


@pytest.mark.parametrize(
    ("masks", "labels"),
    [
        ("masks/p{}_1.png masks/p{}_2.png", {"1", "2"}),
        ("masks/p{}_hair.png masks/p{}_left_eye.png", {"hair", "left eye"}),
        ("masks/road/p{}.png masks/car/p{}.png", {"road", "car"}),
        ("masks/p{}_mask_1.png masks/p{}_mask_2.png", {None}),
        ("masks/p{}/a.png masks/p{0}/b{0}.png", {None}),
    ],
)
def test_several_masks_of_a_picture_are_classes_or_objects(save, masks, labels):
    save("images/p{}.jpg", masks)
    chosen(manifest=Path("m.csv"))
    rows = list(csv.DictReader(Path("m.csv").read_text().splitlines()))
    assert len(rows) == 8 and {row.get("label") for row in rows} == labels


def test_a_table_finds_its_pictures_behind_a_link(save, load):
    save("far/{}.jpg")
    Path("set/data").mkdir()
    Path("set/data/images").symlink_to(Path("set/far").resolve())
    Path("set/data/labels.csv").write_text("id,label\n0,a\n1,b\n2,a\n3,b\n")
    assert chosen("set/data")[2] == {"inputs": 4, "annotations": 1}
    assert len(load("set/data", train_rate=1).train) == 4


def test_a_written_manifest_holds_no_formula(save):
    save("=a/{}.jpg b/{}.jpg")
    chosen(manifest=Path("set/m.csv"))
    assert "./=a/0.jpg,'=a" in Path("set/m.csv").read_text().splitlines()
    assert chosen("set/m.csv")[2] == {"inputs": 8, "annotations": 1}


def test_a_folder_that_an_annotation_file_ignores_is_no_class(save):
    save("photos/{}.jpg spare/x{}.jpg")
    outline = {"image_id": 0, "category_id": 1, "segmentation": [[4, 2, 9, 2, 9, 8]]}
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 16, "width": 20} for n in range(4)]
    coco = {"images": images, "categories": [{"id": 1, "name": "a"}], "annotations": [outline]}
    Path("set/result.json").write_text(json.dumps(coco))
    task, _, files = chosen()
    assert (task, files["not named in the annotations"]) == ("segmentation", 4)


@pytest.mark.parametrize("separator", [",", " "])
def test_lists_in_a_plain_table_of_images_and_labels_are_multilabel(save, separator):
    save("{}.jpg 1{}.jpg 2{}.jpg 3{}.jpg")
    files = sorted(path.name for path in Path("set").iterdir())
    lists = [own for count in (1, 2, 3) for own in combinations("abcd", count)]
    rows = [f'{name},"{separator.join(own)}"' for name, own in zip(files, cycle(lists))]
    Path("set/labels.csv").write_text("\n".join(["image,label", *rows]))
    assert chosen("set/labels.csv")[0] == "multilabel"


def test_one_flat_picture_whose_name_extends_another_is_no_mask(save):
    save("a/{}.png b/{}.png", "a/new1.png")
    assert chosen()[2] == {"inputs": 9, "annotations": 0}

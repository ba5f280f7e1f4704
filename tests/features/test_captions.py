import gzip
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy import assertion, episode, write_json, write_lines

from wayword import WaywordError
from wayword.features.language.caption_words import (
    bag_of_words,
    commonest_words,
    nouns,
    words_by_view,
)
from wayword.features.store.scan_views import read_views
from wayword.features.store.tables import read_table
from wayword.features.store.view_source import as_trained, view_source
from wayword.features.store.views import load_views
from wayword.features.support import weights

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BOX = {"obj_class": "Couch", "coordinates": "1 2 30 40", "confidence": "0.71", "caption": "a sofa"}


def captions(room):
    views = {str(v): {"global_cap": f"a {room} with a door", "dense_cap": []} for v in range(36)}
    views["15"] = {"global_cap": "a couch next to the stairs", "dense_cap": [BOX]}
    return json.loads(json.dumps(dict.fromkeys("DCBA", views)))


@pytest.fixture
def house(line):
    write_json(line.folder / "captions/s.json", captions("kitchen"))
    packed = gzip.compress(json.dumps(captions("garage")).encode())
    (line.folder / "captions/t.json.gz").write_bytes(packed)
    line.write_split(episode(2, "AB", scan="t"), split="val_unseen")
    line.recipe.write_text(
        '[episodes]\ntrain = "Toy_train.json"\nval_unseen = "Toy_val_unseen.json"\n'
        '[captions]\n[views]\ncaptions = true\n[detections]\ncaptions = "both"\n'
    )
    return line


def test_captions_become_text_features_and_detections(cli, house):
    assert cli(*house.command("build")).json["failed"] == 0
    assert "288 captions" in cli("status", "--work", house.work).out
    snapshot = house.snapshot()
    rows = read_table(snapshot.open("captions", "t"), "captions").to_pylist()
    assert len(rows) == 4 * 36 and rows[0]["caption"] == "a garage with a door"
    # The held-out house's word shapes no feature.
    words = read_table(snapshot.open("terms", "all"), "terms")["word"].to_pylist()
    assert words == ["door", "kitchen", "couch", "stairs"]
    names, features = read_views(snapshot, "t")
    assert names == list("ABCD")
    assert features[2, [14, 15]].tolist() == [[1, 0, 0, 0], [0, 0, 1, 1]]
    found = read_table(snapshot.open("detections", "s"), "detections").to_pylist()
    assert [(r["label"], round(r["score"], 2), r["box"]) for r in found if r["view"] == 15][:3] == [
        ("couch", 1, None),
        ("stairs,stair", 1, None),
        ("couch", 0.71, [1, 2, 30, 40]),
    ]


def test_nouns_reach_the_speaker_as_facts(cli, house):
    write_lines(house.folder / "c.csv", [assertion("IsA", "/c/en/stair", "/c/en/step", 1)])
    write_lines(house.folder / "g.txt", ["step 1 2"])
    sets = "knowledge.conceptnet=c.csv", "knowledge.glove=g.txt"
    covered = [
        cli(*house.command("build", *sets, f"detections.captions={kind}")).json["coverage"]
        for kind in ("boxes", "nouns")
    ]
    assert [c["labels"] - len(c["labels_without_facts"]) for c in covered] == [0, 1]


def test_one_changed_scan_builds_only_itself(cli, house):
    cli(*house.command("build"))
    write_json(house.folder / "captions/t.json", captions("cellar"))
    assert built_tables(cli, house) == {"captions": 1, "views": 1, "detections": 1}


def built_tables(cli, house):
    tables = cli(*house.command("build")).json["tables"]
    return {table: counts["built"] for table, counts in tables.items() if counts["built"]}


def add_training_house(house):
    house.write_graph("u", {"A": (0, 0, 0), "B": (2, 0, 0)}, ["AB"])
    write_json(house.folder / "captions/u.json", captions("attic"))
    house.write_split(episode(1, "ABCD"), episode(3, "AB", scan="u"))


def test_a_new_house_builds_alone_and_a_model_keeps_its_own_words(cli, house):
    cli(*house.command("build"))
    before = house.snapshot()
    source, (_, bags) = view_source(before), read_views(before, "t")
    add_training_house(house)
    whole = {"episodes": 1, "terms": 1}
    assert built_tables(cli, house) == whole | dict.fromkeys(
        ("graphs", "captions", "views", "detections"), 1
    )
    after = house.snapshot()
    assert after.feature_kind()["width"] == 5
    # What a model that is trained now sees of an old house has changed, and so must its name.
    assert before.of_scans("s", ["views"]) != after.of_scans("s", ["views"])
    own = as_trained(after, source, "m")
    assert view_source(own) == source and np.array_equal(read_views(own, "t")[1], bags)
    assert read_views(own, "u")[1][0, 0].tolist() == [1, 0, 0, 0]
    sets = "captions=null", "detections=null", "views=null"
    cli(*house.command("build", *sets))
    with pytest.raises(WaywordError, match="has no captions"):
        as_trained(house.snapshot(*sets), source, "m")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda c: c.pop("B"), ["s.json", "viewpoint B of scan s"]),
        (lambda c: c["B"].pop("7"), ["s.json, viewpoint B lacks view 7"]),
        (lambda c: c["B"].update({"36": c["B"]["0"]}), ["viewpoint B has a view named 36"]),
        (lambda c: c["B"]["7"].update(global_cap=" "), ["viewpoint B, view 7", "empty caption"]),
        (lambda c: c["B"]["7"].pop("global_cap"), ["viewpoint B, view 7 has no global_cap"]),
        (lambda c: c["B"]["7"].pop("dense_cap"), ["View 7 of s/B has no dense_cap"]),
        (lambda c: c["B"]["15"]["dense_cap"][0].update(confidence="71"), ["view 15", "0 to 1"]),
    ],
)
def test_what_is_missing_is_named(cli, house, spoil, words):
    spoil(content := captions("kitchen"))
    write_json(house.folder / "captions/s.json", content)
    assert cli(*house.command("build")).refused(*words).status == 3


def test_missing_scan_is_named(cli, house):
    (house.folder / "captions/t.json.gz").unlink()
    cli(*house.command("build")).refused("has no t.json", "wayword fetch")


@pytest.mark.slow
def test_sentence_vectors_equal_the_encoders_own(cli, house):
    from safetensors.torch import load_file, save_file
    from transformers import AutoModel, AutoTokenizer

    assert cli(*house.command("build", f"views.encoder={ENCODER}")).json["failed"] == 0
    _, features = load_views(house.snapshot(f"views.encoder={ENCODER}").open("views", "s"))
    folder = weights.hub_model(ENCODER, False, weights.encoder_files)
    texts = ["a kitchen with a door", "a couch next to the stairs"]
    batch = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    plain = torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(dim=1))
    np.testing.assert_allclose(features[0, [14, 15]], plain, atol=1e-3)

    copy = shutil.copytree(folder, house.folder / "encoder")
    tensors = load_file(copy / "model.safetensors")
    del tensors["encoder.layer.0.output.dense.weight"]
    save_file(tensors, copy / "model.safetensors")
    cli(*house.command("build", "views.encoder=encoder")).refused("lacks the weights")


@pytest.mark.parametrize(
    ("caption", "labels"),
    [
        ("a white living room filled with chairs", ["living room,room", "chairs,chair"]),
        ("Two benches, a glass sitting on top of a desk.", ["benches,bench", "glass", "desk"]),
        ("a close up of it", []),
    ],
)
def test_nouns(caption, labels):
    assert nouns(caption) == labels


@given(st.lists(st.lists(st.sampled_from(["a", "Door", "bed", "of", "rug"])).map(" ".join)))
def test_a_bag_marks_just_the_words_that_a_caption_has(texts):
    words = commonest_words(texts, 2)
    bags = bag_of_words(words_by_view(pa.table({"caption": pa.array(texts, pa.string())})), words)
    assert bags.tolist() == [[word in text.lower().split() for word in words] for text in texts]
    assert words == commonest_words(texts[::-1], 2) and not {"a", "of"} & set(words)


def test_a_real_scan(cli, data, tmp_path):
    recipe = write_lines(
        tmp_path / "r.toml",
        ["graphs.scans = ['17DRP5sb8fy']", "captions = {}", "detections.captions = 'boxes'"],
    )
    assert cli("build", recipe, "--data", data).status == 0
    content = json.loads(gzip.decompress((data / "captions/17DRP5sb8fy.json.gz").read_bytes()))
    boxes = sum(len(view["dense_cap"]) for views in content.values() for view in views.values())
    tables = cli("status", "--json").json["snapshots"][0]["tables"]
    holds = {name: count for table in tables for name, count in table["holds"].items()}
    assert (holds["captions"], holds["detections"]) == (36 * len(content), boxes)

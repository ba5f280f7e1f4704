"""A checker from its recipe to `wayword check`, on small houses whose captions name their rooms."""

import gzip
import json
import random
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wayword
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest
from wayword.workflows.checking.keeping import Keeper
from wayword.workflows.cli import main
from wayword.workflows.demo.scans import make_episode, make_scan, quarter

RECIPE = """
episodes = { train = "train.json", val_seen = "val_seen.json", val_unseen = "val_unseen.json" }
captions.folder = "captions"
views.captions = true
checker = { hidden_size = 32, iterations = 400, batch_size = 24, learning_rate = 0.02, warmup = 5 }
"""


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def captions_of(house, cell):
    """A view through a door shows the next room. Any other shows this room and its object."""
    through = {3 * quarter(cell, other): house.rooms[other] for other in house.doors[cell]}
    own = f"{house.rooms[cell]} with a {house.objects[cell]}"
    return {view: {"global_cap": f"a {through.get(view % 12, own)}"} for view in range(36)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("checker"), random.Random(0)
    data, work = root / "data", root / "work"
    houses = [make_scan(f"house{number}", 5, rng) for number in range(4)]
    for house in houses:
        write_json(data / "connectivity" / f"{house.scan}_connectivity.json", house.connectivity())
        views = {house.viewpoint(cell): captions_of(house, cell) for cell in house.rooms}
        write_json(data / "captions" / f"{house.scan}.json", views)
    seen = [make_episode(houses[number % 3], number, rng) for number in range(400)]
    seen = list({tuple(episode["path"]): episode for episode in seen}.values())
    unseen = [make_episode(houses[3], number, rng) for number in range(1000, 1030)]
    for name, episodes in (("train", seen[10:]), ("val_seen", seen[:10]), ("val_unseen", unseen)):
        write_json(data / f"{name}.json", episodes)
    (recipe := root / "houses.toml").write_text(RECIPE)
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(recipe), f"--data={data}", f"--work={work}"])
    [checkpoint] = work.glob("runs/checker/*/best.pt")
    turning = [e for e in unseen if "Turn left" in e["instructions"][0]]
    return SimpleNamespace(
        data=data,
        work=work,
        recipe=recipe,
        checkpoint=checkpoint,
        dataset=data / "val_unseen.json",
        turning=turning,
    )


def swapped(episode):
    return episode["instructions"][0].replace("left", "right", 1)


def verdicts(trained, change, model=None):
    items = [(e["scan"], e["path"], e["heading"], change(e)) for e in trained.turning]
    checker = wayword.load(model or trained.checkpoint)
    return checker.check_many(wayword.open_store(trained.work), items)


def share(values):
    values = list(values)
    assert len(values) >= 10
    return sum(values) / len(values)


@pytest.mark.slow
def test_it_finds_errors_in_a_new_house_and_says_what_is_right(trained):
    clean = verdicts(trained, lambda e: e["instructions"][0])
    assert share(verdict.faithfulness for verdict in clean) > 0.8
    mended = ({(s.text, s.suggestion) for s in v.spans} for v in verdicts(trained, swapped))
    assert (
        share(any(t == "turn right" and s in ("turn left", "") for t, s in m) for m in mended) > 0.6
    )
    for text in (
        "",
        "...",
        "Stop.",
        "Gehen Sie nach links. Betreten Sie die Küche. Warten Sie dort.",
    ):
        assert share(v.faithfulness for v in verdicts(trained, lambda _, t=text: t)) < 0.3


@pytest.mark.slow
def test_a_claim_names_its_steps_and_the_evidence_there(trained):
    placed, seen = [], []
    for episode, verdict in zip(trained.turning, verdicts(trained, swapped), strict=True):
        sentences = episode["instructions"][0].split(". ")
        step = next(n for n, sentence in enumerate(sentences) if "left" in sentence)
        turn = next(c for c in verdict.claims if verdict.tokens[: c.start].count(".") == step)
        placed.append(step in turn.steps and f"Step {step}: turn left 90 degrees" in turn.evidence)
        last = verdict.claims[-1]
        seen.append(len(sentences) - 1 in last.steps and f'with a {last.text}"' in last.evidence)
    assert share(placed) > 0.7 and share(seen) > 0.7
    invented = verdicts(trained, lambda e: f"{e['instructions'][0]} Wait near the elephant.")
    assert all('no view mentions "elephant"' in v.claims[-1].evidence for v in invented)


@pytest.mark.slow
def test_a_pack_gives_what_its_checkpoint_gives_even_with_no_store(trained, cli, tmp_path):
    assert cli("pack", trained.checkpoint, "--out", tmp_path / "pack").status == 0
    assert verdicts(trained, swapped, tmp_path / "pack") == verdicts(trained, swapped)
    stored = cli("check", trained.dataset, "--checker", trained.checkpoint, "--json").json
    alone = cli("check", trained.dataset, "--checker=pack", "--data", trained.data, "--json").json
    assert alone == stored
    assert stored["instructions"] == len(stored["items"]) == 90


@pytest.mark.slow
def test_check_prints_doubts_and_keeps_what_passes(trained, cli, tmp_path):
    items = [
        e
        | {
            "instructions": [swapped(e), e["instructions"][0], "Stop."],
            "instr_encodings": [0, 1, 2],
        }
        for e in trained.turning
    ]
    file = write_json(tmp_path / "mixed.json", items)
    asked = "check", file, "--checker", trained.checkpoint
    shown = cli(*asked, "--keep", "kept.json").out
    assert "[turn right" in shown
    assert "[stops short]" in shown
    passed = {item["id"] for item in cli(*asked, "--json").json["items"] if item["passed"]}
    kept = json.loads((tmp_path / "kept.json").read_text())
    assert passed == {f"{e['path_id']}_{k}" for e in kept for k in e["instr_encodings"]} != set()
    assert cli(*asked, "--min-faithfulness=0", "--json").json["passed"] == 3 * len(items)
    cli(*asked, "--keep", file).refused("one of the inputs")
    assert json.loads(file.read_text()) == items
    write_json(file, [item | {"path": item["path"][:1]} for item in items])
    cli(*asked).refused("only their starts")


@pytest.mark.slow
def test_a_systems_file_is_checked_and_scored_alike(trained, cli, tmp_path):
    file = tmp_path / "said.csv"
    file.write_text(
        "id,text\n" + "".join(f"{e['path_id']},{swapped(e)}\n" for e in trained.turning)
    )
    cli("check", file, "--checker", trained.checkpoint).refused("--dataset")
    given = file, "--dataset", trained.dataset, "--checker", trained.checkpoint, "--json"
    checked = cli("check", *given).json
    own = [verdict.faithfulness for verdict in verdicts(trained, swapped)]
    assert [item["faithfulness"] for item in checked["items"]] == pytest.approx(own, abs=1e-5)
    scored = cli("score", *given, "--partial", "--metrics=faithfulness").json
    assert scored["metrics"]["faithfulness"] == pytest.approx(checked["faithfulness"])
    assert "checker:" in scored["signature"]


@pytest.mark.slow
def test_a_systems_texts_are_checked_and_not_the_references_beside_them(trained, cli, tmp_path):
    items = [e | {"generated_instr": f"<s>{swapped(e)}</s>"} for e in trained.turning]
    file = write_json(tmp_path / "said.json", items)
    asked = "check", file, "--checker", trained.checkpoint, "--json"
    own = [verdict.faithfulness for verdict in verdicts(trained, swapped)]
    for more in ((), ("--field=generated_instr",), ("--dataset", trained.dataset)):
        checked = cli(*asked, *more).json
        assert [item["faithfulness"] for item in checked["items"]] == pytest.approx(own, abs=1e-5)
        assert f"generated_instr. Markup was removed from {len(own)} texts" in checked["notes"][0]
    assert cli(*asked, "--field=instructions").json["instructions"] == 3 * len(own)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["向左转，在楼梯旁停下。", "Geh geradeaus, dann links. " * 13])  # noqa: RUF001
def test_another_language_is_refused(trained, cli, tmp_path, text):
    item = trained.turning[0]
    routed = write_json(tmp_path / "routed.json", [item | {"instructions": [text]}])
    alone = write_json(tmp_path / "alone.json", {item["path_id"]: text})
    for files in ((routed,), (alone, "--dataset", trained.dataset)):
        cli("check", *files, "--checker", trained.checkpoint).refused("reads English")


@pytest.mark.slow
def test_another_benchmarks_texts_are_not_filtered(trained, cli, tmp_path, caplog):
    items = [e | {"id": f"{e['path_id']}_5", "objId": 5} for e in trained.turning]
    asked = "check", write_json(tmp_path / "objects.json", items), "--checker", trained.checkpoint
    shown = cli(*asked)
    assert shown.status == 0 and "trained on R2R's" in shown.err + caplog.text
    cli(*asked, "--keep=kept.json").refused("REVERIE's instructions", "--benchmark R2R")
    assert not (tmp_path / "kept.json").exists()
    assert cli(*asked, "--keep=kept.json", "--benchmark=r2r", "--json").json["passed"]


def write_kept(file, field, passed, out, cut=None):
    Keeper(file, file_digest(file), field, None, out, cut).write(passed)


A, B, C = "Go left.", "Go on, then stop.", "Go up."
ROWS = [{"id": 1, "Text": A}, {"id": 2, "Text": B}, {"id": 3, "Text": C}]


@pytest.mark.parametrize(
    ("field", "given", "kept"),
    [
        ("text", ROWS, ROWS[1:2]),
        ("text", {"info": 7, "annotations": ROWS}, {"info": 7, "annotations": ROWS[1:2]}),
        ("text", {"1": ROWS[0], "2": ROWS[1], "3": ROWS[2]}, {"2": ROWS[1]}),
        (None, {"1": A, "2": [B, C]}, {"2": [B]}),
        (None, {"1": [A], "2": B.split(), "3": C}, {"2": B.split()}),
        (
            "text",
            {"id": {"0": 1, "1": 2, "2": 3}, "text": {"0": A, "1": B, "2": C}},
            {"id": {"1": 2}, "text": {"1": B}},
        ),
        (
            "instructions",
            [{"path": [1, 2, 3], "instructions": ["a", "b", "c"], "new_instructions": "[1, 2]"}],
            [{"path": [1, 2, 3], "instructions": ["b"], "new_instructions": "[2]"}],
        ),
    ],
)
def test_json_is_kept_in_its_layout(tmp_path, field, given, kept):
    write_kept(write_json(tmp_path / "in.json", given), field, [0, 1, 0], tmp_path / "out")
    assert json.loads((tmp_path / "out").read_text()) == kept


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("".join(f"{json.dumps(row)}\n" for row in ROWS), f"{json.dumps(ROWS[1])}\n"),
        (f'Run 7\r\nID,Text\r\n1,{A}\r\n2,"{B}"\r\n3,{C}\r\n', f'Run 7\r\nID,Text\r\n2,"{B}"\r\n'),
        (f"1\t{A}\n2\t{B}\n\n3\t{C}\n", f"2\t{B}\n"),
    ],
)
def test_lines_and_tables_are_kept_in_their_layout(tmp_path, given, kept):
    (file := tmp_path / "in.gz").write_bytes(gzip.compress(given.encode("utf-8-sig")))
    write_kept(file, "text", [0, 1, 0], tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == kept


def test_parquet_keeps_its_schema_and_may_be_compressed(tmp_path):
    pq.write_table(table := pa.Table.from_pylist(ROWS), file := tmp_path / "in.parquet")
    write_kept(file, "text", [0, 1, 1], packed := tmp_path / "out.parquet.gz")
    assert pq.read_table(pa.BufferReader(gzip.decompress(packed.read_bytes()))).equals(table[1:])
    write_kept(packed, "text", [1, 0], tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(table[1:2])


@pytest.mark.parametrize(
    ("passed", "name", "message"),
    [
        ([1, 1], "out", "cannot tell"),
        ([1, 1, 1, 1], "out", "cannot tell"),
        ([0, 0, 0], "out", "No instruction"),
        ([1, 1, 1], "out.parquet", "is a JSON list"),
        ([1, 1, 1], "out.csv.gz", "is a JSON list"),
    ],
)
def test_an_earlier_output_stays_if_no_right_one_can_be_written(tmp_path, passed, name, message):
    out = write_json(tmp_path / name, ["earlier"])
    with pytest.raises(WaywordError, match=message):
        write_kept(write_json(tmp_path / "in.json", ROWS), "text", passed, out)
    assert json.loads(out.read_text()) == ["earlier"]


def test_verdicts_are_not_applied_to_a_file_that_has_changed(tmp_path):
    file = write_json(tmp_path / "in.json", ROWS)
    keeper = Keeper(file, file_digest(file), "text", None, tmp_path / "out")
    write_json(file, ROWS[::-1])
    with pytest.raises(WaywordError, match="changed while"):
        keeper.write([1, 0, 0])
    assert not (tmp_path / "out").exists()


def routed(texts, path):
    count = range(len(texts))
    return {
        "path": list(path),
        "instructions": texts,
        "Chunks": [text.split() for text in texts],
        "meta": {"ranks": [*count], "seed": 1},
        "turns": [0.5] * len(path),
        "centre": [1.0, 2.0, 3.0],
    }


@given(st.lists(st.booleans(), min_size=9, max_size=9).filter(any))
def test_every_list_with_an_entry_for_each_instruction_is_cut_alike(tmp_path, passed):
    items = [routed([A, B, C], "XYZ"), routed([A, B], "VWXYZ"), routed([C, A, B, "Go."], "YZ")]
    write_kept(write_json(tmp_path / "in.json", items), "instructions", passed, tmp_path / "out")
    left, expected = iter(passed), []
    for item in items:
        if kept := [k for k in range(len(item["instructions"])) if next(left)]:
            texts = [item["instructions"][k] for k in kept]
            expected.append(routed(texts, item["path"]) | {"meta": {"ranks": kept, "seed": 1}})
    assert json.loads((tmp_path / "out").read_text()) == expected


def test_a_list_that_may_be_of_something_else_must_be_named(tmp_path):
    file, out = write_json(tmp_path / "in.json", [routed([A, B, C], "XYZ")]), tmp_path / "out"
    with pytest.raises(WaywordError, match=r"centre, meta\.ranks, turns may or may not.*--cut"):
        write_kept(file, "instructions", [0, 1, 0], out)
    write_kept(file, "instructions", [0, 1, 0], out, cut=["chunks", "meta.ranks"])
    assert json.loads(out.read_text()) == [routed([B], "XYZ") | {"meta": {"ranks": [1], "seed": 1}}]

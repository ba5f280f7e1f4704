"""Agents' transcripts, handed in with their predictions."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.scoring import Scorer, open_scores, publish
from wayword.scoring.storage.tables import list_scorings
from wayword.scoring.storage.traces import attach_traces
from wayword.scoring.storage.transcripts import transcript_note, usage


def reply(item, step, **more):
    return {"item": item, "step": step, "prompt": "Where?", "reply": "On \ud83d"} | more


@pytest.fixture
def scorer(line):
    dataset = line.write_split(*(episode(n, "ABC", f"Go {n}.") for n in (1, 2, 3)))
    return lambda metrics: Scorer(dataset, graphs=line.graphs, metrics=metrics)


@pytest.fixture
def walked(scorer):
    return scorer("sr")({f"{n}_0": list("AB") for n in (1, 2, 3)})


def test_costs_are_totals_only_where_every_reply_has_them(walked, tmp_path):
    def record(price):
        paid = {"prompt_tokens": 1000, "reply_tokens": 5, "cost": price}
        replies = [
            reply("2_0", 1, action=None, cut=True, viewpoint="B", **paid),
            reply("2_0", 0, action=None, **paid),
            reply("2_0", 0, action=1, **paid),
            reply("3_0", 0, action=0, **paid | {"cost": 0.5}),
        ]
        result = attach_traces(walked, write_lines(tmp_path / "t", map(json.dumps, replies)))
        publish(result, "agent", tmp_path / "s")
        query = "SELECT * EXCLUDE (run, dataset, split) FROM costs"
        return open_scores(tmp_path / "s").execute(query).fetchall(), transcript_note(result)

    costs, note = record(None)
    assert costs == [(4, 2, 1, 1, 4000, 20, None)] and "Cost" not in note
    assert record(1) == (
        [(4, 2, 1, 1, 4000, 20, 3.5)],
        "Episodes: 3. Replies: 4. Tokens: 4,000 in prompts and 20 in replies. Cost: 3.50. "
        "Unreadable: 2, which ended 1 of the episodes. Cut off at the token limit: 1.",
    )
    record(1)
    assert len(list((tmp_path / "s").iterdir())) == 2
    steps = "SELECT step, action, reply FROM transcripts WHERE item = '2_0'"
    assert open_scores(tmp_path / "s").execute(steps).fetchall() == [
        (0, None, "On ?"),
        (0, "1", "On ?"),
        (1, None, "On ?"),
    ]
    assert transcript_note(walked) is None


def test_the_note_names_the_model_the_refusals_and_prompts_that_were_cut(walked, tmp_path):
    long = {"prompt": "Walk on. " * 4000, "model": "large", "reply_tokens": 1}
    replies = [
        reply("1_0", 0, action=1, prompt_tokens=9000, **long),
        reply("2_0", 0, action=1, prompt_tokens=4096, **long),
        reply("3_0", 0, action=None, refusal="content_filter", fingerprint="fp_1"),
    ]
    result = attach_traces(walked, write_json(tmp_path / "t.json", replies))
    note = transcript_note(result)
    assert "Model: large. Server's fingerprint: fp_1." in note and "filtered: 1." in note
    assert "so few tokens in 1 prompts" in note
    assert [usage(result.items.slice(n, 1)).gave_up for n in range(3)] == [0, 0, 1]


def test_a_score_from_before_models_were_recorded_opens_beside_a_new_one(walked, tmp_path):
    replies = write_json(tmp_path / "t.json", [reply("1_0", 0, action=None, model="large")])
    for run in ("old", "new"):
        publish(attach_traces(walked, replies), run, tmp_path / "s")
    file = list_scorings(tmp_path / "s")[0].file
    table = pq.read_table(file)
    fields = table.schema.field("transcript").type.value_type
    released = pa.field("transcript", pa.list_(pa.struct(list(fields)[:10])))
    schema = table.schema.set(table.schema.get_field_index("transcript"), released)
    pq.write_table(table.cast(schema), file)
    found = open_scores(tmp_path / "s").execute("SELECT run, model FROM transcripts ORDER BY run")
    assert found.fetchall() == [("new", "large"), ("old", None)]
    assert "which ended 1" in transcript_note(list_scorings(tmp_path / "s")[0].load())


def test_a_speakers_transcript_may_be_a_table_by_path(scorer, tmp_path):
    said = scorer("rouge_l")({f"{n}_0": "Go." for n in (1, 2, 3)})
    lines = ["Item;Step;Prompt;Reply;Cut;Cost", "2;0;Describe.;Go.;FALSE;"]
    result = attach_traces(said, write_lines(tmp_path / "t.csv", lines))
    assert result.traced and transcript_note(result) == "Episodes: 3. Replies: 1."
    assert [len(own) for own in result.items["transcript"].to_pylist()] == [0, 1, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (reply("9_0", 0), "row 1 is of 9_0, which was not scored"),
        (reply("1_0", 0, viewpoint="C"), "not on the route of 1_0"),
        (reply("1_0", -1), "step must be a whole number"),
        (reply("1_0", 0, cost="free"), "cost must be a number"),
        (reply("1_0", 0, cut="maybe"), "true or false"),
        (reply("1_0", 0, prompt=[{"role": "user"}]), "prompt must be one text"),
        ({"instr_id": "1_0", "trajectory": ["A"]}, "has no item, step, prompt, reply"),
    ],
)
def test_a_transcript_that_does_not_fit_is_refused(walked, tmp_path, row, message):
    with pytest.raises(WaywordError, match=message):
        attach_traces(walked, write_json(tmp_path / "t.json", [row]))

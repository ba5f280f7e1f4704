import errno
import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from toy import assertion

from wayword.features.datasets import official
from wayword.features.support import progress
from wayword.workflows.fetch import catalogue, download, transfer

TRAIN, CLASSES = "r2r/R2R_train.json", "detectors/objects_vocab.txt"
FEATURES = "img_features/ResNet-152-imagenet.tsv"
CONCEPTNET, GLOVE = "knowledge/conceptnet-assertions-5.7.0.csv.gz", "knowledge/glove.840B.300d.zip"
FACT = assertion("AtLocation", "/c/en/sofa", "/c/en/room", 2).encode() + b"\n"
PAGE = b"\n<!DOCTYPE html><html>Link temporarily disabled</html>"
PUBLISHED = catalogue.public_files()


def zipped(*contents):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"../../member{number}", content)
    return packed.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.removeprefix("/")
        self.server.asked.append(path)
        body = self.server.files.get(path)
        if body is None:
            return self.send_error(404)
        if callable(body):
            return body(self)
        self.reply(body, len(body))

    def reply(self, body, length, status=200, headers=()):
        self.send_response(status)
        for name in headers:
            self.send_header(name, headers[name])
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Every fetch of these tests goes here, and never to a publisher."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("WAYWORD_DATA_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(transfer, "_BACKOFF_SECONDS", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site(server, line, monkeypatch):
    """The catalogue's own paths, with toy contents and their hashes."""
    pinned = {f.path: line.dataset.read_bytes() for f in PUBLISHED if f.input == "episodes"}
    pinned |= {f"connectivity/{p.name}": p.read_bytes() for p in line.graphs.iterdir()}
    pinned[CLASSES] = b"sofa\n"
    inputs = {"r2r": "episodes", "connectivity": "graphs", "detectors": "classes"}
    files = [
        catalogue.PublicFile(
            inputs[path.split("/")[0]],
            path,
            f"{server.url}/{path}",
            len(content),
            hashlib.sha256(content).hexdigest(),
        )
        for path, content in pinned.items()
    ]
    files += [
        replace(f, limit=1 << 21, url=f"{server.url}/{f.path}") for f in PUBLISHED if not f.sha256
    ]
    monkeypatch.setattr(catalogue, "public_files", lambda: files)
    server.files |= pinned | {
        FEATURES: zipped(line.views.read_bytes()),
        CONCEPTNET: gzip.compress(FACT),
        GLOVE: zipped(b", -0.082752 0.67204\nsofa 0.1 0.2\nroom 0.3 0.4\n"),
    }
    return server


def held():
    found = (p.relative_to("data").as_posix() for p in Path("data").rglob("*") if p.is_file())
    return set(found) - {".fetch.lock", "connectivity/scans.txt"}


def test_r2r_recipe_builds_from_what_was_fetched(cli, site, line):
    cli("fetch", "--accept-terms", "--json").json  # noqa: B018
    assert held() == set(site.files)
    assert Path("data", FEATURES).read_bytes() == line.views.read_bytes()
    assert Path("data/connectivity/scans.txt").read_text() == "s\nt\n"
    # A lab shares the folder, so the files are as open as any other that the user makes.
    assert Path("data", TRAIN).stat().st_mode == line.dataset.stat().st_mode

    row = {"scan": "s", "viewpoint": "A", "view": 0, "label": "sofa", "score": 1}
    Path("data/detections").mkdir()
    Path("data/detections/visual-genome.jsonl.gz").write_text(json.dumps(row))
    sets = "--set", "subinstructions=null", "--set", "speaker=null"
    built = cli("build", "r2r", *sets, "--json").json
    assert built["snapshot"] and built["coverage"]["labels_without_facts"] == []

    site.asked.clear()
    again = cli("fetch", "--json")
    assert (site.asked, again.err, again.json["inputs"]["graphs"]["present"]) == ([], "", 2)


def test_publishers_addresses_are_used_without_a_mirror(cli, site, monkeypatch):
    monkeypatch.delenv("WAYWORD_DATA_MIRROR")
    assert cli("fetch", "--only", "classes", "--json").json["inputs"]["classes"]["fetched"] == 1


def test_pinned_hashes_are_those_of_the_real_files(cli, server, data):
    server.files = {
        f"{folder}/{path.name}": path.read_bytes()
        for folder in ("r2r", "connectivity", "fgr2r")
        for path in (data / folder).iterdir()
    } | {CLASSES: (data / "knowledge/vg_objects_vocab.txt").read_bytes()}
    for path in (data / "captions").glob("*.gz"):
        server.files[f"captions/{path.stem}"] = gzip.decompress(path.read_bytes())
    only = "--only", "episodes, graphs,classes,fgr2r,captions"
    assert cli("fetch", *only, "--accept-terms").status == 0
    assert held() == set(server.files) and len(held()) == 186
    hear = cli("fetch", "--only", "hear", "--data", data, "--dry-run", "--json").json
    assert hear["inputs"]["hear"]["present"] >= 1
    packed = cli("fetch", "--only", "captions", "--data", data, "--dry-run", "--json").json
    assert packed["inputs"]["captions"]["present"] == 90


@pytest.mark.parametrize(
    ("recipe", "inputs"),
    [
        ("r2r-quick", "episodes graphs captions"),
        ("r2r-no-knowledge", "episodes graphs features"),
        ("r2r-captions", "episodes graphs captions conceptnet glove"),
        ("r2r-captions-ablation", "episodes graphs fgr2r captions conceptnet glove"),
        ("r2r", "episodes graphs features conceptnet glove"),
        ("r2r-pixels", "episodes graphs classes conceptnet glove"),
    ],
)
def test_recipe_chooses_its_inputs(cli, server, recipe, inputs):
    outcome = cli("fetch", recipe, "--dry-run", "--json")
    assert list(json.loads(outcome.out)["inputs"]) == inputs.split()
    assert bool(outcome.status) == (recipe in ("r2r", "r2r-pixels"))
    assert not server.asked and not Path("data").exists()


def test_only_a_recipes_scans_are_fetched(cli, site):
    fetch = "fetch", "r2r-no-knowledge", "--accept-terms", "--only", "graphs"
    assert cli(*fetch, "--set", "graphs.scans=['t']").status == 0
    assert site.asked == ["connectivity/t_connectivity.json"]
    # A list of some scans would stay, and would mislead once the others had come.
    assert not Path("data/connectivity/scans.txt").exists()
    assert cli(*fetch, "--set", "graphs.scans=['s']").status == 0
    assert Path("data/connectivity/scans.txt").read_text() == "s\nt\n"


def test_quick_recipe_fetches_the_houses_of_its_splits_and_no_others(cli):
    houses = official.scans_by_split()
    scans = houses["train"] | houses["val_unseen"]
    wanted = {f"r2r/R2R_{split}.json" for split in ("train", "val_seen", "val_unseen")}
    wanted |= {f"connectivity/{scan}_connectivity.json" for scan in scans}
    wanted |= {f"captions/{scan}.json" for scan in scans}
    assert set(cli("fetch", "r2r-quick", "--dry-run", "--json").json["missing"]) == wanted


@pytest.mark.parametrize("breaks", [False, True])
def test_json_travels_packed_and_goes_on_unpacked(cli, server, monkeypatch, breaks):
    whole, asked = json.dumps(list(range(100_000))).encode(), []
    file = catalogue.PublicFile(
        "episodes", TRAIN, server.url, len(whole), hashlib.sha256(whole).hexdigest()
    )
    monkeypatch.setattr(catalogue, "public_files", lambda: [file])

    def answer(handler):
        asked.append(handler.headers["Accept-Encoding"])
        if asked[-1] == "gzip":
            body = gzip.compress(whole)
            sent = body[: len(body) // 2] if breaks else body
            return handler.reply(sent, len(body), headers={"Content-Encoding": "gzip"})
        start = int(handler.headers["Range"][6:-1])
        stated = {"Content-Range": f"bytes {start}-{len(whole) - 1}/{len(whole)}"}
        handler.reply(whole[start:], len(whole) - start, 206, stated)

    server.files[TRAIN] = answer
    assert cli("fetch", "--accept-terms").status == 0
    assert Path("data", TRAIN).read_bytes() == whole
    assert asked == (["gzip", "identity"] if breaks else ["gzip"])


@pytest.mark.parametrize(
    ("typed", "terminal"), [("y", True), ("n", True), ("", True), ("y", False)]
)
def test_terms_come_first(cli, site, monkeypatch, typed, terminal):
    keyboard = io.StringIO(f"{typed}\n")
    keyboard.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdin", keyboard)
    outcome = cli("fetch")
    assert outcome.err.startswith(catalogue.TERMS)
    if typed == "y" and terminal:
        assert held() == set(site.files)
    else:
        outcome.refused("--accept-terms")
        assert not site.asked and not Path("data").exists()


def test_terms_are_shown_to_scripts_and_only_for_matterport(cli, site):
    assert "Matterport3D" not in cli("fetch", "--only", "glove").err
    assert "non-commercial" in cli("fetch", "--only", "graphs", "--accept-terms").err


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        (CLASSES, lambda b: None, "answered 404"),
        (CLASSES, lambda b: flipped(b, 0), "wrong SHA-256"),
        (CLASSES, lambda b: b * 2, "more than 5 bytes"),
        (CLASSES, lambda b: PAGE, "web page"),
        (FEATURES, lambda b: PAGE, "web page"),
        (FEATURES, lambda b: b"", "does not begin"),
        (GLOVE, lambda b: b'{"error": "too many requests"}', "does not begin"),
        (FEATURES, lambda b: lambda h: h.reply(b[:-9], len(b)), "connection broke"),
        (FEATURES, lambda b: lambda h: h.reply(b[:-9], None), "damaged or incomplete"),
        (CONCEPTNET, lambda b: lambda h: h.reply(b[:-4], None), "damaged or incomplete"),
        (CONCEPTNET, lambda b: flipped(b, -6), "CRC"),
        (FEATURES, lambda b: zipped(b"s\tA\t" + bytes(1 << 23)), "unpacks to more than"),
        (CONCEPTNET, lambda b: gzip.compress(FACT * 100_000), "unpacks to more than"),
        (CONCEPTNET, lambda b: lambda h: h.reply(FACT, None), "does not say where it ends"),
        (CONCEPTNET, lambda b: FACT + FACT[:9], "ends within a line"),
        (FEATURES, lambda b: zipped(b"a", b"b"), "holds 2 files"),
    ],
)
def test_bad_download_leaves_nothing_and_spares_the_others(cli, site, path, change, message):
    good = site.files[path]
    site.files[path] = change(good)
    cli("fetch", "--accept-terms").refused(path, message, "--mirror")
    assert {name for name in held() if "/." not in name} == set(site.files) - {path}
    assert (len(held()) < len(site.files)) == (message != "connection broke")
    site.files[path] = good
    site.asked.clear()
    assert (cli("fetch", "--accept-terms").status, site.asked) == (0, [path])


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        (TRAIN, b"[]", "differs"),
        (GLOVE, PAGE, "web page"),
        (FEATURES, b"", "empty"),
        (CONCEPTNET, gzip.compress(FACT, mtime=0)[:-4], "incomplete"),
        (GLOVE, b"Too many requests", "does not begin"),
    ],
)
def test_users_file_is_kept(cli, site, path, content, message):
    mine = Path("data", path)
    mine.parent.mkdir(parents=True)
    mine.write_bytes(content)
    cli("fetch", "--accept-terms").refused(path, message, "Move it away")
    assert mine.read_bytes() == content and path not in site.asked and held() == set(site.files)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("cvdn", b'[{"inst_idx": 1}]', [b'[{"inst_idx": 1}', b"[]", b'["busy"]']),
        (
            "rxr",
            gzip.compress(b'{"instruction_id": 1}\n', mtime=0),
            [b'{"error": "quota"}\n', gzip.compress(b'{"instruction_id": 1}\n{"ins', mtime=0)],
        ),
    ],
)
def test_data_sets_without_a_hash_are_parsed(cli, site, name, good, bad):
    paths = [file.path for file in catalogue.public_files() if file.input == name]
    fetch = "fetch", "--only", name, "--accept-terms"
    for content in bad:
        site.files |= dict.fromkeys(paths, content)
        cli(*fetch).refused(paths[0])
        assert not held()
    site.files |= dict.fromkeys(paths, good)
    assert cli(*fetch).status == 0 and held() == set(paths)
    Path("data", paths[0]).write_bytes(bad[0])
    cli(*fetch).refused(paths[0], "Move it away")


@pytest.mark.parametrize("fault", ["too little", "too much"])
def test_a_range_that_is_not_the_rest_is_noticed(cli, server, fault):
    whole = FACT * 4000

    def answer(handler):
        start, headers = int(handler.headers.get("Range", "bytes=0-")[6:-1]), {"ETag": '"1"'}
        if not start:
            sent = whole if len(server.asked) > 1 else whole[:100_000]
            return handler.reply(sent, len(whole), 200, headers)
        sent = whole if fault == "too much" else whole[start : start + 50_000]
        headers["Content-Range"] = f"bytes {start}-{start + len(sent) - 1}/{len(whole)}"
        handler.reply(sent, len(sent), 206, headers)

    server.files[CONCEPTNET] = answer
    assert cli("fetch", "--only", "conceptnet").status == 0
    assert Path("data", CONCEPTNET).read_bytes() == whole


def test_file_that_appears_during_its_download_is_kept(cli, site):
    def answer(handler):
        Path("data", CLASSES).write_text("mine")
        handler.reply(b"sofa\n", 5)

    site.files[CLASSES] = answer
    cli("fetch", "--only", "classes").refused("was kept")
    assert Path("data", CLASSES).read_text() == "mine"


def test_full_disk_stops_at_once(cli, site, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(download, "sync", full)
    cli("fetch", "--accept-terms").refused("No space left")
    assert not held() and len(site.asked) == 1


def test_killed_fetch_leaves_no_half_file_and_a_waiting_one_finishes(cli, server):
    whole = gzip.compress(FACT + os.urandom(1 << 21))
    halfway, killed = threading.Event(), threading.Event()

    def stall(handler):
        handler.reply(whole[:-100], len(whole))
        halfway.set()
        killed.wait(60)

    server.files[CONCEPTNET] = stall
    code = "from wayword.workflows.cli import main; main()"
    command = [sys.executable, "-c", code, "fetch", "--only", "conceptnet"]
    with subprocess.Popen(command) as first:
        assert halfway.wait(60)
        server.files[CONCEPTNET] = whole
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as second:
            try:
                assert "Waiting for another fetch" in second.stderr.readline()
                assert held() and CONCEPTNET not in held()
            finally:
                first.kill()
                killed.set()
            second.communicate(timeout=60)
    assert held() == {CONCEPTNET} and Path("data", CONCEPTNET).read_bytes() == whole


def test_silent_server_is_given_up(cli, site, monkeypatch):
    monkeypatch.setattr(transfer, "_TIMEOUT_SECONDS", 0.1)
    site.files[CLASSES] = lambda handler: handler.rfile.read(1)
    cli("fetch", "--only", "classes").refused("no answer")


def test_progress_is_logged_without_a_terminal(cli, server, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    server.files[CONCEPTNET] = gzip.compress(FACT + os.urandom(3_000_000))
    said = cli("fetch", "--only", "conceptnet").err
    assert f"{CONCEPTNET}: " in said and "M/3.00M" in said and "\r" not in said


def test_mirrors_password_is_not_printed(cli, server):
    mirror = server.url.replace("//", "//me:secret@")
    outcome = cli("fetch", "--only", "glove", "--mirror", mirror, "--json").refused("404")
    assert "secret" not in outcome.err + outcome.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "glove,pictures"], "'pictures'. Choose from episodes"),
        (["--mirror", "a folder"], "not an address"),
        (["--data", "s3://bucket/data"], "local folder"),
        (["building", "--only", "glove"], "names none"),
    ],
)
def test_bad_arguments(cli, server, arguments, message):
    cli("fetch", *arguments).refused(message)
    assert not server.asked


def refusing(status, times, body, **headers):
    def answer(handler):
        if handler.server.asked.count(handler.path[1:]) > times:
            return handler.reply(body, len(body))
        handler.reply(b"", 0, status, headers)

    return answer


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_refusal_that_passes_is_waited_out(cli, site, monkeypatch, status):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", waits.append)
    site.files[TRAIN] = refusing(status, 2, site.files[TRAIN], **{"Retry-After": "7"})
    assert cli("fetch", "--only", "episodes", "--accept-terms").status == 0
    assert waits == [7, 7] and TRAIN in held()


@pytest.mark.parametrize(("wait", "message"), [("0", "answered 429"), ("3600", "3,600 s")])
def test_a_lasting_refusal_costs_only_its_file(cli, site, wait, message):
    site.files[TRAIN] = refusing(429, 99, b"", **{"Retry-After": wait})
    cli("fetch", "--only", "episodes", "--accept-terms").refused(message)
    assert len(held()) == 3 and site.asked.count(TRAIN) <= 7


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("changes", [False, True])
def test_a_broken_download_goes_on_where_it_stopped(cli, server, tagged, changes):
    versions = [gzip.compress(FACT + os.urandom(1 << 19)) for _ in range(2)]
    state, starts = {"whole": versions[0], "most": 300_000}, []

    def answer(handler):
        whole = state["whole"]
        headers = {"ETag": f'"{versions.index(whole)}"'} if tagged else {}
        start = int(handler.headers.get("Range", "bytes=0-")[6:-1])
        start *= handler.headers.get("If-Range") == headers.get("ETag")
        starts.append(start)
        headers["Content-Range"] = f"bytes {start}-{len(whole) - 1}/{len(whole)}"
        handler.reply(
            whole[start : state["most"]], len(whole) - start, 206 if start else 200, headers
        )

    server.files[CONCEPTNET] = answer
    cli("fetch", "--only", "conceptnet").refused("connection broke")
    state.update(whole=versions[changes], most=None)
    assert cli("fetch", "--only", "conceptnet").status == 0
    assert held() == {CONCEPTNET} and Path("data", CONCEPTNET).read_bytes() == versions[changes]
    assert starts[1] > 200_000 and (starts[-1] == 0) == changes


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ("r2r", ["visual-genome.jsonl.gz", "haitianzeng/KEFA"]),
        ("r2r-pixels", ["v1/scans", "niessner", "faster_rcnn_from_caffe.pkl"]),
        ("r2r-policies", ["augmentation_paths.json", "drive.google.com"]),
        ("r4r-captions", ["R4R_train.json", "wayword r4r"]),
        ("building", ["viewpoints.csv", "your own"]),
        ("urbanwalk", ["ASSISTER"]),
    ],
)
def test_what_cannot_be_fetched_is_listed(cli, recipe, words):
    assert json.loads(cli("fetch", recipe, "--dry-run", "--json").refused(*words).out)["elsewhere"]


def test_a_source_that_the_user_has_is_not_asked_for(cli, site, line):
    options = "r2r", "--accept-terms", "--set", f"detections.file={line.views}"
    assert cli("fetch", *options).status == 0
    cli("fetch", *options[:2]).refused("cannot supply")


def test_the_streets_need_no_terms_and_match_their_hashes(cli, server, data):
    for path in (data / "outdoor").glob("*/*.gz"):
        server.files[f"outdoor/{path.parent.name}/{path.stem}"] = gzip.decompress(path.read_bytes())
    # Only part of the training split is at hand, and so stands for a file that has changed.
    train = "outdoor/map2seq_unseen/train.json"
    server.files[train] = server.files[train.replace("train", "train_part")]
    cli("fetch", "map2seq").refused("wrong Git hash")
    assert len(held()) == 6 and {"outdoor/osm/pois.txt", train.replace("train", "dev")} < held()


def test_a_file_is_known_by_its_git_hash(cli, server, monkeypatch):
    blob = "ce013625030ba8dba906f756967f9e9ca394464a"
    file = catalogue.PublicFile("map2seq", "outdoor/train.json", "", 100, blob=blob)
    monkeypatch.setattr(catalogue, "public_files", lambda: [file])
    server.files[file.path] = b"hello\n"
    assert cli("fetch", "--only", "map2seq").status == 0 and held() == {file.path}

"""Against MinIO, a real S3 server that checks credentials, on loopback."""

import gc
import json
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import s3fs
import timm
import torch
from botocore.exceptions import ClientError
from campaign import result_of
from s3fs.errors import translate_boto_error
from sample import command, unpack
from toy import TINY

import wayword
from wayword.features.store import partitions
from wayword.features.support.files import publishing
from wayword.features.support.locations import files_under, locate, upload
from wayword.scoring import Scorer, publish
from wayword.scoring.storage.sql import open_scores

KEY, SECRET = "key-7f3a9c", "secret-51d0e2b8"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (program := shutil.which("minio")):
        pytest.skip("minio is not on the PATH (conda-forge's minio-server has it)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    home = tmp_path_factory.mktemp("minio")
    quiet = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(home)}
    process = subprocess.Popen(
        [program, "server", "--quiet", "--address", address, home / "objects"],
        env=quiet | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET},
    )
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):
            with suppress(OSError), direct.open(f"http://{address}/minio/health/cluster"):
                break
            time.sleep(0.1)
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def bucket(server, monkeypatch, tmp_path):
    settings = {"ENDPOINT_URL": server, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    for name, value in (settings | {"CONFIG_FILE": "", "SHARED_CREDENTIALS_FILE": ""}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    s3fs.S3FileSystem.clear_instance_cache()
    name = f"lab-{time.time_ns()}"
    (files := s3fs.S3FileSystem()).mkdir(name)
    yield files, f"s3://{name}"
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.slow
def test_a_whole_run_on_s3_equals_a_local_one(cli, bucket, tmp_path):
    files, root = bucket
    data, work = unpack(tmp_path, "data/") / "data", f"{root}/my work"
    files.put(str(data), f"{root}/data", recursive=True)
    arguments = *command("run", f"{root}/data", work, recipe=data / "line.toml"), "--json"
    first = cli(*arguments)
    local = cli(*command("run", data, "local"), "--json").json
    assert [s["metrics"] for s in first.json["scores"]] == [s["metrics"] for s in local["scores"]]
    assert {step["built"] for step in cli(*arguments).json["steps"]} == {0}
    assert "is up to date" in cli("status", "--work", work).out

    query = "SELECT run, sum(value) AS total FROM scores GROUP BY run ORDER BY run", "--json"
    assert (
        cli("sql", *query, "--scores", f"{work}/scores").json
        == cli("sql", *query, "--scores", "local/scores").json
    )
    written = cli(
        "generate", first.json["scores"][0]["checkpoint"], "--split", "val_seen"
    ).out.strip()
    assert (
        written.startswith(work)
        and files.cat(written) == Path(local["scores"][0]["predictions"]).read_bytes()
    )
    assert not list(tmp_path.glob("s3:*"))

    gc.collect()  # or a finished command's lease may vanish while it is being copied
    files.get(work, "copy", recursive=True)
    assert result_of(Path("copy")) == result_of(Path("local"))
    assert list(Path("copy/runs").glob("*/*/tensorboard/events*"))
    stored = [path.read_bytes() for path in Path("copy").rglob("*") if path.is_file()]
    for content in (*stored, first.out.encode(), first.err.encode()):
        assert KEY.encode() not in content and SECRET.encode() not in content


def test_verify_mend_and_gc_on_s3(cli, bucket, line):
    files, root = bucket
    build = "build", line.recipe, "--data", line.folder, "--work", root, "--json"
    cli(*build)
    chunk = next(name for name in files.find(root) if name.endswith("c/0/0/0"))
    files.pipe(chunk, bytes(files.size(chunk)))
    assert chunk in cli("verify", "--work", root).refused("1 damaged").out
    assert cli(*build).json["built"] == 1
    assert cli("gc", "--work", root, "--delete", "--json").json["bytes"] > 0
    files.invalidate_cache()
    assert not files.exists(chunk) and cli("verify", "--work", root).status == 0
    assert cli(*build).json["built"] == 0


def test_changed_source_on_s3_is_noticed(cli, bucket, line):
    files, root = bucket
    build = line.command("build", f"views.file={root}/v.tsv")
    for changed, built in (("", 5), ("", 0), ("t", 1)):
        files.put(str(line.write_views(changed=changed)), f"{root}/v.tsv")
        assert cli(*build).json["built"] == built


def test_images_weights_and_hdf5_on_s3(cli, bucket, line):
    files, root = bucket
    line.write_skyboxes()
    skyboxes = line.folder / "scans/t/matterport_skybox_images"
    shutil.make_archive(skyboxes, "zip", skyboxes)
    shutil.rmtree(skyboxes)
    torch.save(timm.create_model("resnet18").state_dict(), line.folder / "w.pth")
    line.recipe.write_text(TINY + 'weights = "w.pth"\n')
    files.put(str(line.folder), f"{root}/data", recursive=True)
    assert (
        cli("build", line.recipe, "--data", f"{root}/data", "--work", line.work, "--json").json[
            "built"
        ]
        == 4
    )
    assert cli(*line.command("build")).json["built"] == 0
    cli("export-features", line.recipe, "--work", line.work, "--out", f"{root}/v.hdf5")
    line.recipe.write_text(f'[views]\nfile = "{root}/v.hdf5"\n')
    assert cli(*line.command("build")).json["coverage"]["views"]["width"] == 512


def test_python_api_takes_addresses(bucket, line):
    files, root = bucket
    files.put(str(line.dataset), f"{root}/Toy_train.json")
    files.pipe(f"{root}/p.json", json.dumps({"1": "turn right"}).encode())
    result = Scorer(f"{root}/Toy_train.json", metrics="rouge_l")(f"{root}/p.json")
    publish(result, "mine", f"{root}/scores")
    stored = open_scores(f"{root}/scores").sql("SELECT value FROM scores").fetchall()
    assert stored == [(result.metrics["rouge_l"],)] and stored[0][0] > 0


def test_a_failed_write_publishes_nothing(bucket):
    with pytest.raises(ZeroDivisionError), publishing(locate(f"{bucket[1]}/a")) as temporary:
        temporary.write_text("half")
        _ = 1 / 0
    assert files_under(locate(bucket[1])) == {}


def test_wrong_credentials_are_named_and_not_repeated(cli, bucket, line, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    s3fs.S3FileSystem.clear_instance_cache()
    outcome = cli("build", line.recipe, "--data", line.folder, "--work", bucket[1])
    assert outcome.refused("Cannot reach", "credentials").status == 5
    assert "another-secret" not in outcome.err


@pytest.mark.parametrize(
    "address", ["s3://id:hunter2@b/x", "s3://id:a/hunter2@b", "s3://b/x?key=hunter2"]
)
def test_credentials_in_an_address_are_refused(cli, line, address):
    for arguments in (
        line.command("build", f"views.file={address}"),
        ("sql", "", "--scores", address),
    ):
        assert "hunter2" not in cli(*arguments).refused("must not hold credentials").err
    assert not line.work.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "faults", "status"), [("InternalError", 2, 0), ("AccessDenied", 1, 3)]
)
def test_an_s3_error_that_passes_does_not_fail_the_build(
    cli, bucket, line, monkeypatch, code, faults, status
):
    failed = []

    def faulty(local, remote):
        if "/views/t-" in str(remote) and len(failed) < faults:
            failed.append(remote)
            raise translate_boto_error(ClientError({"Error": {"Code": code}}, "PutObject"))
        return upload(local, remote)

    monkeypatch.setattr(partitions, "upload", faulty)
    done = cli("build", line.recipe, "--data", line.folder, "--work", bucket[1], "--json")
    assert len(failed) == faults
    assert done.status == status
    assert done.err.count("Trying a job again") == (0 if status else faults)


def test_another_fsspec_storage_works_as_s3_does(cli, line):
    root = f"memory://lab-{time.time_ns()}"
    locate(root).fs.put(str(line.folder), f"{root}/data", recursive=True)
    build = "build", line.recipe, "--data", f"{root}/data", "--work", f"{root}/work", "--json"
    assert [cli(*build).json["built"] for _ in range(2)] == [5, 0]
    assert cli("verify", "--work", f"{root}/work").status == 0
    assert cli("gc", "--work", f"{root}/work", "--delete", "--json").json["bytes"] == 0
    assert wayword.open_store(f"{root}/work").views("s", "A").shape == (36, 4)

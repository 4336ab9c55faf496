"""A real Slurm, PostgreSQL and MLflow server. `make test-cluster` runs this as root, in network
and process namespaces of its own: they have only loopback, and nothing in them outlives the test.
"""

import os
import re
import shutil
import tempfile
import time
from pathlib import Path

import pytest
import yaml
from helpers import QUICK_EVAL, ROOT, TINY, read_json, serving, set_params, shell, toy, wait_for

from tidyrl.config.yaml_files import read_yaml, write_yaml

SLURM_CONF = """
ClusterName=tidyrl
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket,cred_expire=5
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=main Nodes=localhost Default=YES State=UP
"""


@pytest.fixture
def home():
    assert os.getpid() < 10, "use make test-cluster"
    # Slurm's name lookups want one address beside 127.0.0.1.
    shell("hostname localhost && ip link set lo up && ip address replace 127.0.0.2/8 dev lo")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def slurm(home, monkeypatch):
    (home / "slurm.conf").write_text(SLURM_CONF.format(home=home))
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    shell(f"mungekey -k {home}/munge.key && mkdir {home}/state {home}/spool")
    files = " ".join(f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "log", "pid", "seed"))
    shell(
        f"munged --force --socket={home}/munge.socket {files} && slurmctld && slurmd -N localhost"
    )
    wait_for(lambda: "idle" in shell("sinfo", check=False))
    yield
    shell(f"scontrol shutdown; munged --stop --socket={home}/munge.socket")


@pytest.fixture
def server(home, monkeypatch):
    data, tools = home / "postgres", max(Path("/usr/lib/postgresql").glob("*/bin"))
    data.mkdir()
    shutil.chown(data, "postgres")
    control = f"runuser -u postgres -- {tools}/pg_ctl -D {data} -l {data}/log"
    shell(f"runuser -u postgres -- {tools}/initdb -A trust {data}", home)
    shell(f"{control} -o '-h 127.0.0.1 -k {data}' start", home)
    command = ["mlflow", "server", "--workers=1", f"--artifacts-destination={home}/artifacts"]
    command += ["--backend-store-uri=postgresql+psycopg2://postgres@127.0.0.1/postgres"]
    with serving(command, 5000) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        yield
    shell(f"{control} stop", home)


def test_a_sweep_survives_a_requeue_and_is_used_from_another_machine(
    project, slurm, server, monkeypatch, tmp_path
):
    Path("hold").touch()
    sweep = project.start("train", "-m", *toy("Guess"), "seed=0,1", "hydra/launcher=submitit_slurm")
    wait_for(Path("held").exists, sweep)
    wait_for(lambda: len(project.unfinished_checkpoints()) == 4, sweep)
    # What Slurm itself sends shortly before a job's time is up.
    job = shell("squeue -h -r -o %i").split()[0]
    shell(f"scancel --signal=USR2 {job}")
    time.sleep(2)  # for the signal to arrive
    Path("hold").unlink()
    wait_for(lambda: "PD" in shell("squeue -h -o %t"), sweep)
    shell(f"scontrol update JobId={job} StartTime=now")  # A requeued job otherwise waits a while.
    assert "2 of 2 jobs finished" in sweep.communicate()[0]
    summaries = [path.read_text() for path in Path("outputs").glob("*/seed*/summary.json")]
    assert sorted('"resumed_from": 0' in each for each in summaries) == [False, True]

    jobs = {run.data.params["seed"]: run for run in project.runs()}
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * 2
    for seed, run in jobs.items():
        assert (
            project.train(*toy("Guess"), f"seed={seed}")["weights_sha256"]
            == run.data.tags["tidyrl.weights_sha256"]
        )

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    shutil.rmtree(project.folder)
    project.folder.mkdir()  # The fixture leaves by way of it.
    run_id = jobs["0"].info.run_id
    shell(f"tidyrl evaluate checkpoint={run_id} trust=true {' '.join(QUICK_EVAL)}")
    shell(f"tidyrl export checkpoint={run_id} trust=true")
    assert "identical" in shell(f"tidyrl reproduce {run_id} --trust")


def test_the_sbatch_script_trains_a_dvc_stage(project, slurm):
    """The page's own script and stage, on the one node that there is."""
    page = (ROOT / "docs/ranks.md").read_text()
    script, stage = re.findall(r"```(?:bash|yaml)\n(.*?)```", page, re.S)
    shell("git init -q && tidyrl init . --task cartpole")
    set_params(*TINY, *QUICK_EVAL)
    Path("train.sbatch").write_text(script.replace("nodes=4", "nodes=1").replace("k=16", "k=2"))
    pipeline = read_yaml(Path("dvc.yaml"))
    pipeline["stages"]["train"] |= yaml.safe_load(stage)["train"]
    write_yaml(Path("dvc.yaml"), pipeline)
    shell("dvc repro")
    assert "among 2 ranks" in next(Path().glob("slurm-*.out")).read_text()
    shared = read_json("artifacts/train/summary.json")["weights_sha256"]
    assert project.train()["weights_sha256"] == shared

"""The command in each of examples/schedule maintains a table, once its two folders are moved."""

import shlex
import shutil
import subprocess

import pytest
import strictyaml

from harness.lake import Lake, data_files, rows
from harness.server import data_source
from harness.tables import fragmented
from harness.tools import REPOSITORY, icewright

EXAMPLES = REPOSITORY / "examples" / "schedule"


def command_after(name, marker):
    (line,) = [line for line in (EXAMPLES / name).read_text().splitlines() if line.startswith(marker)]
    program, *arguments = shlex.split(line.removeprefix(marker))
    assert program == "/usr/local/bin/icewright"
    return arguments


def of_cronjob():
    job = strictyaml.load((EXAMPLES / "cronjob.yaml").read_text()).data["spec"]["jobTemplate"]
    return job["spec"]["template"]["spec"]["containers"][0]["args"]


ARGUMENTS = {
    "cron": command_after("icewright.cron", "0 3 * * 0 icewright "),
    "systemd": command_after("icewright.service", "ExecStart="),
    "kubernetes": of_cronjob(),
}


@pytest.mark.parametrize("scheduler", ARGUMENTS)
def test_the_scheduled_command_compacts_a_table(tmp_path, scheduler):
    lake = Lake(tmp_path / "lake")
    table = fragmented(lake, "sales.orders", files=5)
    before = rows(table)
    (tmp_path / "icewright.toml").write_text(data_source("lake", type="sql", uri=lake.uri))
    shutil.copy(REPOSITORY / "sql" / "weekly_spark.sql", tmp_path / "weekly.sql")
    moved = [
        argument.replace("/etc/icewright", str(tmp_path)).replace(
            "/var/lib/icewright", str(tmp_path / "data")
        )
        for argument in ARGUMENTS[scheduler]
    ]

    done = subprocess.run([icewright(), *moved], env={}, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert (len(data_files(table)), rows(table)) == (1, before)

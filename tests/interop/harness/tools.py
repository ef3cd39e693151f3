"""Finds the binary under test, and what `scripts/setup` installed."""

import os
import shutil
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]


def cache() -> Path:
    """The folder that `scripts/setup` fills."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ICEWRIGHT_CACHE") or user_cache / "icewright")


def icewright() -> Path:
    """`ICEWRIGHT_BIN`, or else the debug build."""
    target = Path(os.environ.get("CARGO_TARGET_DIR") or REPOSITORY / "target")
    binary = Path(os.environ.get("ICEWRIGHT_BIN") or target / "debug" / "icewright")
    if not binary.is_file():
        raise FileNotFoundError(f"{binary} does not exist: run `cargo build`, or set ICEWRIGHT_BIN")
    return binary.resolve()


def default_build() -> Path:
    """The binary without the feature `cluster`, which is what the README installs."""
    binary = os.environ.get("ICEWRIGHT_DEFAULT_BIN")
    if not binary or not Path(binary).is_file():
        raise FileNotFoundError(
            f"ICEWRIGHT_DEFAULT_BIN is {binary or 'not set'}, and must name the binary that"
            " `cargo build --locked` makes: run `scripts/test -k default_build`"
        )
    return Path(binary).resolve()


def jar(artifact_id: str) -> Path:
    """A jar named in `tests/interop/java/pom.xml`, such as `sqlite-jdbc`."""
    return _installed(cache() / "jars" / f"{artifact_id}.jar")


def installed(folder: str) -> Path:
    """A folder that `scripts/setup` filled, such as `hive4`."""
    return _installed(cache() / folder / ".installed").parent


def odbc_library(name: str) -> Path:
    """A shared library of unixODBC or psqlODBC, such as `libodbc.so.2`."""
    return _installed(cache() / "odbc" / "lib" / name)


def program(name: str) -> Path:
    """A program that `scripts/setup` installed, such as `psql` or `java`, or else the one on PATH."""
    folders = [cache() / "conda" / "bin", cache() / "venv" / "bin", *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if found is None:
        raise FileNotFoundError(f"{name} is not installed: run scripts/setup")
    return Path(found)


def java_home() -> Path:
    """The value of `JAVA_HOME` that goes with `program("java")`."""
    return program("java").resolve().parents[1]


def _installed(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist: run scripts/setup")
    return path

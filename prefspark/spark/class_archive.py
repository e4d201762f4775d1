"""An archive of Spark's parsed classes, which lets a local JVM start in about half the time."""

import hashlib
import os
import subprocess
from pathlib import Path

import pyspark

from prefspark.errors import SetupError
from prefspark.spark import jvm


def path() -> Path:
    """One archive for each installation. The JVM ignores one that does not match its own."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    installation = hashlib.sha256(f"{pyspark.__file__} {pyspark.__version__}".encode())
    return cache / "prefspark" / f"classes-{installation.hexdigest()[:12]}.jsa"


def java_options() -> list[str]:
    return [f'"-XX:SharedArchiveFile={path()}"', "-Xlog:cds*=off"] if os.path.isfile(path()) else []


def recording_option(class_list: Path) -> str:
    return f'"-XX:DumpLoadedClassList={class_list}"'


def build(class_list: Path) -> Path:
    """Archive the classes that the running JVM has recorded in `class_list`."""
    java, class_path = jvm.class_path()
    path().parent.mkdir(parents=True, exist_ok=True)
    draft = path().with_suffix(f".{os.getpid()}")
    # The JVM is still writing the list, so its last line may be cut short.
    whole_lines = class_list.with_suffix(".whole")
    whole_lines.write_bytes(class_list.read_bytes().rpartition(b"\n")[0] + b"\n")
    dump = subprocess.run(
        [java, "-Xshare:dump", f"-XX:SharedClassListFile={whole_lines}",
         f"-XX:SharedArchiveFile={draft}", "-cp", class_path],
        capture_output=True, text=True, check=False,
    )  # fmt: skip
    if dump.returncode:
        raise SetupError(f"This Java cannot archive classes: {dump.stdout[-300:]}")
    return draft.replace(path())

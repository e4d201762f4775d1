"""The session that a job runs on. Settings from `spark-submit` or [spark] win over ours."""

import contextlib
import os
import shutil
import sys
import tempfile
from typing import NamedTuple

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark import SparkConf
from pyspark.errors import IllegalArgumentException, PySparkRuntimeError
from pyspark.sql import SparkSession

from prefspark.errors import SetupError
from prefspark.spark import class_archive, jvm, machine
from prefspark.spark.settings import HUGE_METHOD

# The compiler competes with the job for cores, so it does less, and for hotter code only.
QUICK_COMPILER = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:-DontCompileHugeMethods",  # Such as the one that Spark writes for a text file's checks.
    "-XX:MaxInlineLevel=6",
    "-XX:FreqInlineSize=100",
    "-XX:InlineSmallCode=1000",
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=400000",
)
COLLECTOR = "-XX:+UseParallelGC"
QUICK_JVM = (
    *QUICK_COMPILER,
    # Growing the heap and the class space costs full collections, and small pages cost faults.
    "-XX:InitialRAMPercentage=100",
    "-XX:MetaspaceSize=256m",
    "-XX:+UseTransparentHugePages",
)
LOG_LEVEL, PAGE_SIZE, SMALL_PAGE = "spark.log.level", "spark.buffer.pageSize", "2m"
LEAST_MB_PER_CORE = 1024  # Each core runs a Python worker, beside its share of the heap.
ANY_MASTER = {
    "spark.app.name": "prefspark",
    "spark.executor.defaultJavaOptions": " ".join(QUICK_COMPILER),
    # Failures reach the user as exceptions, so Spark's own log adds only noise.
    LOG_LEVEL: "OFF",
    # Shuffle files are deleted only once the driver has collected the plans that made them.
    "spark.cleaner.periodicGC.interval": "45s",
    # Recording where in Python each column was built costs several calls to the JVM each.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
LOCAL_MASTER = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    # Blocks leave no shuffle files here, so the pauses can be rarer.
    "spark.cleaner.periodicGC.interval": "3min",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.buffer.size": str(2**20),
    # Every sort, aggregate and broadcast clears a whole page, which would otherwise be 64 MB.
    PAGE_SIZE: SMALL_PAGE,
}


class Workload(NamedTuple):
    """What is known of a job before Spark starts."""

    is_small: bool = False
    shuffles_little: bool = False


def launch(settings: dict[str, str], workload: Workload) -> SparkConf:
    """Start the JVM, unless it is running."""
    if not _is_submitted() and not shutil.which(_java()):
        raise SetupError("Java was not found: install Java 17 or newer, such as openjdk-17-jre.")
    # Java refuses two garbage collectors, and a user can name one in many places, so only Java
    # can tell whether there is room for ours.
    for collector in ([COLLECTOR], []):
        with tempfile.TemporaryFile() as errors:
            with contextlib.suppress(PySparkRuntimeError):
                return jvm.launch(
                    _jvm_settings(workload, collector) | settings,
                    None if LOG_LEVEL in settings else errors,
                )
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines()
    said = " ".join([line for line in lines if not line.startswith(("WARNING", "\t"))][:3])
    raise SetupError(f"Spark did not start. Check [spark], and that Java is 17 or newer. {said}")


def start(settings: dict[str, str], workload: Workload) -> SparkSession:
    conf, defaults = launch(settings, workload), ANY_MASTER | settings
    if jvm.is_one_machine(conf.get("spark.master", "local")):
        # A shuffle crosses no network here, so only a large one is worth compressing.
        compress = {"spark.shuffle.compress": str(not workload.shuffles_little).lower()}
        defaults = ANY_MASTER | LOCAL_MASTER | compress | settings
        python = os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        is_installed = os.path.isfile(pyspark.__file__)  # Not in a zip.
        if is_installed and python == sys.executable and not _is_submitted():
            defaults.setdefault("spark.python.daemon.module", "prefspark.blocks.daemon")
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    try:
        spark = SparkSession.builder.config(conf=conf).getOrCreate()
    except (Py4JJavaError, IllegalArgumentException) as error:
        raise SetupError(f"Spark did not start: {jvm.reason(error)}") from error
    # The driver builds broadcasts by the JVM's properties, not by the session's settings.
    jvm.set_property(PAGE_SIZE, conf.get(PAGE_SIZE, SMALL_PAGE))
    if LOG_LEVEL in settings:
        jvm.show_log(spark)
    return spark


def _is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    return os.path.join(home, "bin", "java") if home else "java"


def _jvm_settings(workload: Workload, collector: list[str]) -> dict[str, str]:
    """What has to be settled before the JVM starts. Python workers need memory beside it."""
    memory_mb = machine.memory_mb()
    cores = max(min(machine.cores(), memory_mb // LEAST_MB_PER_CORE), 1)
    heap_mb = max(min(1024, memory_mb // 2), min(memory_mb // 3, 1024 + 768 * cores))
    options = [*QUICK_JVM, *collector, *class_archive.java_options()]
    if cores != os.cpu_count():
        options.append(f"-XX:ActiveProcessorCount={cores}")  # What `local[*]` goes by.
    if workload.is_small:
        # The first would also cut the room for compiled code to less than Spark fills.
        options += ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240m"]
    return {
        "spark.driver.memory": f"{heap_mb}m",
        "spark.driver.defaultJavaOptions": " ".join(options),
        HUGE_METHOD: "65535",  # Spark's own default, which is safe with our compiler options.
        "spark.ui.showConsoleProgress": "false",  # A JVM that Python starts would turn it on.
    }

"""Writing report.html from a run's record and its small tables."""

import jinja2

from prefspark.report.comparison import contests
from prefspark.runs.output import Run

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("prefspark.report", "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["count"] = "{:,}".format


def write_report(run: Run) -> None:
    record = run.existing_record()
    small = {
        name: run.small_table(name) if name in record["rows"] else []
        for name in ("metrics", "comparisons", "consensus_metrics", "trials")
    }
    found, charts = contests(small["metrics"], small["comparisons"]), {}
    if found:
        from prefspark.report.charts import draw  # Matplotlib is slow to import.

        charts = draw(found[0], record["steps"]["evaluate"]["report"]["by_history"])
    page = TEMPLATES.get_template("report.html").render(
        record | small, contests=found, charts=charts
    )
    run.write("report.html", page.encode())

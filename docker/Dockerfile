# One image for the master, the workers and the driver. Build it from the project's root.
FROM python:3.11-slim-bookworm AS spark
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless libopenblas0-serial procps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 spark \
    && install -d -o spark /data
WORKDIR /opt/prefspark
ENV PATH=/opt/prefspark/.venv/bin:$PATH NUMBA_CACHE_DIR=/data/.compiled
COPY pyproject.toml README.md constraints.txt ./
COPY prefspark prefspark
RUN python -m venv .venv && .venv/bin/pip install --no-cache-dir -c constraints.txt .
COPY jobs jobs
COPY conf conf
COPY docker/entrypoint.sh docker/
USER spark
WORKDIR /data
ENTRYPOINT ["/opt/prefspark/docker/entrypoint.sh"]

# The same, with Airflow in an environment of its own.
FROM spark AS airflow
USER root
COPY dags /opt/prefspark/dags
RUN python -m venv /opt/airflow \
    && /opt/airflow/bin/pip install --no-cache-dir -r /opt/prefspark/dags/requirements.txt
USER spark
ENV PATH=/opt/airflow/bin:$PATH \
    AIRFLOW_HOME=/data/airflow \
    AIRFLOW__CORE__DAGS_FOLDER=/opt/prefspark/dags \
    AIRFLOW__CORE__LOAD_EXAMPLES=false
ENTRYPOINT ["airflow"]
CMD ["standalone"]

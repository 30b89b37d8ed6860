# Any image with Python 3.11 to 3.13 and its venv module will do.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS base
ENV PATH=/opt/fm/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/fm

FROM base AS build
RUN python3 -m venv /opt/fm
COPY pyproject.toml constraints.txt README.md /source/
COPY app /source/app
COPY fm_core /source/fm_core
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[dask]"
RUN python -m fm_core.precompile

FROM base
# Any user may write to FM_HOME, because platforms such as OpenShift choose their own.
RUN useradd --uid 10001 --create-home fm \
    && install --directory --owner fm --group fm /data \
    && install --directory --owner fm --group fm --mode 1777 /var/lib/fm
COPY --from=build /opt/fm /opt/fm
# Any user can load these kernels. The default user can also add those for another CPU.
COPY --from=build --chown=fm:fm /var/cache/fm /var/cache/fm
USER 10001
WORKDIR /var/lib/fm
ENV FM_HOME=/var/lib/fm \
    FM_DATA_DIR=/data \
    FM_HOST=0.0.0.0 \
    FM_PORT=8000
VOLUME /var/lib/fm
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.environ['FM_PORT'])); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
CMD ["fm", "serve"]

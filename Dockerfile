FROM mambaorg/micromamba:2

COPY --chown=$MAMBA_USER:$MAMBA_USER environment.yml environment.linux-64.lock.yml /tmp/project/
RUN packages=environment.yml && \
    if [ "$(uname -m)" = x86_64 ]; then packages=environment.linux-64.lock.yml; fi && \
    micromamba install --yes --name base --file "/tmp/project/$packages" && \
    micromamba clean --all --yes
COPY --chown=$MAMBA_USER:$MAMBA_USER pyproject.toml README.md LICENSE /tmp/project/
COPY --chown=$MAMBA_USER:$MAMBA_USER adr_inverse /tmp/project/adr_inverse
ARG MAMBA_DOCKERFILE_ACTIVATE=1
RUN python -m pip install --no-deps --no-build-isolation /tmp/project

USER $MAMBA_USER
# The container runs as the owner of the mounted folder, who has no home in it.
ENV XDG_CACHE_HOME=/tmp/cache MPLCONFIGDIR=/tmp/cache/matplotlib
WORKDIR /data
CMD ["mpirun", "-n", "2", "adr-inverse", "study", "--out", "out/study"]

FROM mambaorg/micromamba:2

COPY --chown=$MAMBA_USER:$MAMBA_USER environment.yml pyproject.toml README.md /tmp/project/
COPY --chown=$MAMBA_USER:$MAMBA_USER adr_inverse /tmp/project/adr_inverse
RUN micromamba install --yes --name base --file /tmp/project/environment.yml && micromamba clean --all --yes
ARG MAMBA_DOCKERFILE_ACTIVATE=1
RUN python -m pip install --no-deps --no-build-isolation /tmp/project

USER $MAMBA_USER
# Compiled forms and fonts are cached here, so the home folder may be read-only.
ENV XDG_CACHE_HOME=/tmp/cache
WORKDIR /tmp
CMD ["mpirun", "-n", "2", "adr-inverse", "study", "--out", "out/study"]

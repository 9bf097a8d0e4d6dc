# hIPPYlib needs legacy FEniCS, so it has its own environment. From the top of the repository:
#   micromamba create -y -p ./.conda-peer -f benchmarks/peer/environment.yml
#   OMP_NUM_THREADS=1 micromamba run -p ./.conda-peer python benchmarks/peer/source_map.py MESH.npz OUT.npz
# The first run of each driver compiles its forms. Time a later one.
name: adr-inverse-peer
channels:
  - conda-forge
dependencies:
  - python=3.12
  - fenics=2019.1.0
  - libblas=*=*openblas  # the same BLAS as in our own environment
  - matplotlib-base
  - scipy
  - pip
  - pip:
      - hippylib==3.2.0

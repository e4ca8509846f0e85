# The full set-up for Linux with an NVIDIA card. From this folder: conda env create -f environment.yml
# On any other machine, `pip install .` gives everything but spconv and torch-scatter.
name: lidarkd
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - numpy<2 # spconv-cu120 kills the process under NumPy 2.
  - cuda-version=12
  - pytorch=*=cuda* # Left unpinned, this can solve to a CPU-only build.
  - torchvision
  - pytorch_scatter
  - matplotlib-base
  - plotly
  - jupyterlab
  - nbval
  - pip
  - pip:
      - spconv-cu120==2.3.6
      - -e .[test]

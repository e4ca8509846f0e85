# The full set-up for Linux with an NVIDIA card: one matching CUDA 12 set. From this folder:
#
#   conda env create -f environment.yml
#   conda run -n lidarkd pip install --no-build-isolation torch-scatter==2.1.2
#
# The second line is optional. torch-scatter compiles against the installed torch, so it cannot be
# part of the first. On any other machine, `pip install .` gives all but spconv and torch-scatter.
name: lidarkd
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11 # spconv-cu120 has no wheel for a newer one.
  - pip
  # What torch-scatter needs to compile, for the CUDA that torch 2.5.1 was built with.
  - cuda-version=12.4
  - cuda-nvcc
  - cuda-libraries-dev
  - gxx_linux-64=12
  - ninja
  - setuptools
  - pip:
      - torch==2.5.1
      - torchvision==0.20.1
      - numpy<2 # spconv-cu120 kills the process under NumPy 2.
      - spconv-cu120==2.3.6
      - -e .[test] # Brings matplotlib, plotly, jupyterlab and nbval.

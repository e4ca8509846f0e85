# The full set-up for Linux, with torch, spconv-cu120 and torch-scatter. From this folder:
#
#   conda env create -f environment.yml
#
# conda takes the CUDA builds if it finds an NVIDIA driver, and else those for the CPU. On a cluster's
# login node, put CONDA_OVERRIDE_CUDA=12.6 in front. `lidarkd check` shows which torch you got.
name: lidarkd
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11 # spconv-cu120 has no wheel for a newer one.
  # torch-scatter has no wheel, and must be built for its torch. conda-forge builds the two together.
  - pytorch=2.5.1
  - torchvision=0.20.1
  - pytorch_scatter=2.1.2
  - cuda-version=12.6
  - numpy<2 # spconv-cu120 kills the process under NumPy 2.
  - gcc # Triton compiles with it.
  - pip
  - pip:
      - numpy<2 # Or pip would replace conda's.
      - spconv-cu120==2.3.6
      - -e .[test] # Brings matplotlib, plotly, jupyterlab and nbval.

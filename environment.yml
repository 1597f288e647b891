# conda env create -f environment.yml
# conda-forge has neither cuCIM nor cuML, so pip installs them. For a CUDA 12 driver, write cu12.
name: gpuroi
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - .[cu13]

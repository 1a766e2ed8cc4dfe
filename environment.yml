# From this folder: conda env create -f environment.yml && conda activate opskit
# pyproject.toml owns the dependencies, so pip installs them.
name: opskit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pip
  - pip:
      - -e .

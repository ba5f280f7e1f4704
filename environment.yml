# The whole of Wayword with detectron2, which pip does not have:
#   conda env create -f environment.yml
# On a machine with an NVIDIA GPU, change cpu* to cuda*.
name: wayword
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - openjdk=17
  - pip
  - pip:
      - --editable .[dev]

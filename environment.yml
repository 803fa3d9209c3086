# conda env create -f environment.yml && conda activate tfnb && jupyter lab notebooks
name: tfnb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - anywidget>=0.9
  - cloudpickle>=3
  - ipyparallel>=9.0.2,<10
  - ipywidgets>=8
  - jupyterlab>=4
  - matplotlib-base
  - nbval>=0.11
  - numpy<2.6
  - psutil>=6
  - scikit-learn
  - pip
  - pip:
      # conda-forge's TensorFlow 2.19 fails at SavedModels and some remote ops: see docs/colab.md.
      - tensorflow>=2.20,<2.23
      - --editable .

site_name: blobnet
site_description: Checkpoints that are never torn and never silently wrong, and a runtime for nets
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/checkpoint-a-loop.md
      - tutorials/many-ranks.md
      - tutorials/train-a-net.md
      - tutorials/serve-a-model.md
  - How to:
      - Checkpoints:
          - how-to/save-and-load.md
          - how-to/manage-a-run.md
          - how-to/inspect-and-convert.md
          - how-to/object-stores.md
          - how-to/changed-rows.md
      - Frameworks:
          - how-to/torchrun.md
          - how-to/jax.md
          - how-to/lightning.md
          - how-to/transformers.md
          - how-to/accelerate.md
          - how-to/mpi.md
      - Models:
          - how-to/build-a-model.md
          - how-to/train.md
          - how-to/build-nets.md
          - how-to/onnx.md
          - how-to/old-models.md
          - how-to/caffe2.md
      - Extensions:
          - how-to/write-an-operator.md
          - how-to/write-a-driver.md
  - Reference:
      - Checkpoints:
          - reference/guarantees.md
          - reference/states.md
          - reference/runs.md
          - reference/frameworks.md
          - reference/distributed.md
          - reference/format.md
      - Models:
          - reference/nn.md
          - reference/training.md
          - reference/nets.md
          - reference/onnx.md
          - reference/predictor.md
          - reference/caffe2.md
          - reference/writing-operators.md
          - reference/operators.md
      - reference/cli.md
      - reference/threads.md
  - API:
      - api/blobnet.md
      - api/results.md
      - api/nn.md
      - api/onnx.md
      - api/trainers.md
      - api/db.md
      - api/versions.md
      - api/caffe2.md
  - performance.md
  - architecture.md

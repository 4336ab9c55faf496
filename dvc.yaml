# build-env runs every time, and resolves params.yaml, conf/ and the code into one file per stage.
# Each later stage depends on its own file, so only what a change affects is rerun.
stages:
  build-env:
    cmd: python pipelines/build_env.py out=artifacts
    always_changed: true
    deps:
      - conf
    params:
      - params.yaml:
    outs:
      - artifacts/env
      - artifacts/config/train.yaml:
          cache: false
      - artifacts/config/evaluate.yaml:
          cache: false
      - artifacts/config/export.yaml:
          cache: false

  train:
    cmd: >-
      python pipelines/train.py --resolved artifacts/config/train.yaml
      env_dir=artifacts/env out=artifacts/train
    deps:
      - pipelines/train.py
      - artifacts/config/train.yaml
    outs:
      - artifacts/train

  evaluate:
    cmd: >-
      python pipelines/evaluate.py --resolved artifacts/config/evaluate.yaml
      checkpoint=artifacts/train out=artifacts/eval
    deps:
      - pipelines/evaluate.py
      - artifacts/config/evaluate.yaml
      - artifacts/train
    outs:
      - artifacts/eval/metrics.json:
          cache: false
      - artifacts/eval/episodes.csv
      - artifacts/eval/steps.csv
      - artifacts/eval/pictures

  export:
    cmd: >-
      python pipelines/export.py --resolved artifacts/config/export.yaml
      checkpoint=artifacts/train out=artifacts/export
    deps:
      - pipelines/export.py
      - artifacts/config/export.yaml
      - artifacts/train
    outs:
      - artifacts/export

params:
  - artifacts/config/train.yaml
  - artifacts/config/evaluate.yaml
  - artifacts/config/export.yaml

metrics:
  - artifacts/eval/metrics.json

plots:
  - Validation:
      x: step
      y:
        artifacts/train/plots/validation.csv: objective
  - Training return:
      x: step
      y:
        artifacts/train/plots/training.csv: episode/return
  - artifacts/eval/pictures/scores.png
  - artifacts/eval/pictures/learning.png

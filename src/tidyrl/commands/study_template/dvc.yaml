# A study: every task with every experiment and every seed. Add to a list, and `dvc repro` trains
# only what is new. Tasks are in conf/task, and experiments, the methods, in conf/experiment.
stages:
  # It resolves params.yaml, conf/ and the code into files for each run, on which the run depends.
  build-env:
    cmd: python pipelines/build_env.py --study
    always_changed: true
    deps:
      - conf
    params:
      - params.yaml:
    outs:
      - artifacts/config:
          cache: false

  train:
    matrix: &runs
      task: [cartpole, acrobot, pendulum]
      experiment: [baseline, low_lr]
      seed: [0, 1, 2, 3, 4]
    cmd: >-
      python pipelines/train.py --resolved artifacts/config/${key}/train.yaml
      task=${item.task} experiment=${item.experiment} seed=${item.seed} out=artifacts/runs/${key}
    deps:
      - pipelines/train.py
      - artifacts/config/${key}/train.yaml
    outs:
      - artifacts/runs/${key}

  evaluate:
    matrix: *runs
    cmd: >-
      python pipelines/evaluate.py --resolved artifacts/config/${key}/evaluate.yaml
      checkpoint=artifacts/runs/${key} out=artifacts/tests/${key}
    deps:
      - pipelines/evaluate.py
      - artifacts/config/${key}/evaluate.yaml
      - artifacts/runs/${key}
    outs:
      - artifacts/tests/${key}

  report:
    cmd: python -m tidyrl compare . --out artifacts/report
    deps:
      - artifacts/config
      - artifacts/runs
      - artifacts/tests
    outs:
      - artifacts/report:
          cache: false

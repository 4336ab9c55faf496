# What all runs of the study share. It beats the presets and the experiments in conf/.
# null means "use the preset". Any key in docs/configuration.md can be added.
train:
  total_steps: null
  validation_episodes: null

eval:
  episodes: null
  baselines: false
  replay: false

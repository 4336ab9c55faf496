site_name: tidyrl
site_dir: outputs/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
not_in_nav: /source/
hooks: [scripts/site_hooks.py]

theme:
  name: material
  font: false  # It would come from another site.
  features: [content.code.copy, navigation.sections, navigation.footer]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Start here:
      - How tidyrl works: concepts.md
      - From your data to a champion: tutorial.md
  - How to:
      - Train on your own env: environments.md
      - Come from Stable-Baselines3: stable-baselines3.md
      - Check an env: checking.md
      - Use your own data: data.md
      - Learn from logs: logs.md
      - Run the pipeline: pipeline.md
      - Resume and prove a run: provenance.md
      - Choose an algorithm: algorithms.md
      - When it does not learn: learning.md
      - Search with a population: search.md
      - Train several agents: agents.md
      - Run a study: studies.md
      - Sweep and tune: sweeps.md
      - Compare methods: comparing.md
      - Know what compiles: compiler.md
      - Make a run faster: speed.md
      - Use several machines: ranks.md
      - Extend tidyrl: extending.md
      - See what a policy does: evaluating.md
      - Require a bound: requirements.md
      - Export a policy: export.md
      - Promote a model: promotion.md
      - Enter the vacuum contest: workbench.md
      - Package for Kaiwu: kaiwu.md
  - Reference:
      - Configuration: configuration.md
      - Windows, macOS and Linux: systems.md
      - Python API: api.md
      - Tracking: tracking.md
      - The robot vacuum: vacuum.md
      - The checkpoint format: format.md
      - Results: results.md
      - Upgrading: CHANGELOG.md
      - Development: development.md

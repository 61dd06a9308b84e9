site_name: BONES
site_description: A benchmark of neural and traditional Shapley value estimators
# Pages then open from a folder too, without a server.
use_directory_urls: false

theme:
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            docstring_options: {warnings: false}
            # What the harness alone calls is no part of the public API.
            filters: ["!^_[^_]", "!^(traits_of|metered|totals|copy|task|facts)$"]

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Glossary: glossary.md
  - Explain a model:
      - The library: library.md
      - Plots: explanations.md
      - Error bars: errors.md
      - Your own data: own_data.md
      - Your own model: own_model.md
      - API reference: api.md
  - Compare estimators:
      - The suite: suite.md
      - Your own explainer: own_explainer.md
      - Your own metric: own_metric.md
      - Configuration: configuration.md
      - Reports: report.md
      - Runs in MLflow: mlflow.md
      - Sharing runs: sharing.md
      - Running at scale: scale.md
      - GPUs and other systems: machines.md
  - What is built in:
      - Explainers: explainers.md
      - Row-wise: rowwise.md
      - Odd GP: odd_gp.md
      - Metrics: metrics.md
      - Tables: data.md
      - Trees: trees.md
      - Images: images.md
      - Text: text.md
      - Plain games: games.md
  - Measurements:
      - Results: results.md
      - Performance: performance.md
  - The project:
      - Architecture: architecture.md
      - References: references.md

site_name: BONES
site_description: A benchmark of neural and traditional Shapley value estimators
# Pages then open from a folder too, without a server.
use_directory_urls: false

theme:
  font: false
  features: [navigation.sections, content.code.copy]

extra_css: [site.css]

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
            docstring_section_style: list
            docstring_options: {warnings: false}
            # Members that only BONES itself calls are not public.
            filters: ["!^_[^_]", "!^(traits_of|metered|totals|copy|task|facts|origin|__init_subclass__)$"]

nav:
  - Get started:
      - Overview and glossary: index.md
      - Tutorial: tutorial.md
  - Explain a model:
      - The library: library.md
      - A sentence: sentence.md
      - A photograph: photograph.md
      - Which sources made an answer: sources.md
      - Plots and summaries: explanations.md
      - Interactions and Banzhaf values: interactions.md
      - Error bars: errors.md
      - Correlated features: conditional.md
      - Saving: saving.md
      - Serving: serving.md
      - Your own data: own_data.md
      - Your own model: own_model.md
      - Tree models: trees.md
  - Benchmark a method:
      - Your own explainer: own_explainer.md
      - Your own metric: own_metric.md
      - Your own removal rule or output: own_game.md
      - The suite: suite.md
      - Reports: report.md
      - Results: results.md
  - Run at scale:
      - Parallel runs and clusters: scale.md
      - Runs in MLflow: mlflow.md
      - Sharing results: sharing.md
      - GPUs and other systems: machines.md
      - Performance: performance.md
  - Reference:
      - Configuration: configuration.md
      - API reference: api.md
      - Explainers: explainers.md
      - Row-wise: rowwise.md
      - Odd GP and Even GP: odd_gp.md
      - Neural sampler: neural_sampler.md
      - Metrics: metrics.md
      - Tables and plain games: data.md
      - Images: images.md
      - Text: text.md
      - Prompts: prompts.md
      - Architecture: architecture.md

site_name: diversa
use_directory_urls: false
exclude_docs: scripts/
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

extra_css: [style.css]

markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, admonition]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warnings: false }
            extensions: [docs/scripts/shared_parameters.py]
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false
            separate_signature: true

nav:
  - index.md
  - Guides:
      - guides/clean-a-dataset.md
      - guides/choose-a-training-set.md
      - guides/compare-generators.md
      - guides/watch-training.md
      - guides/keep-fine-classes.md
      - guides/combine-models.md
      - guides/choose-a-panel.md
      - guides/survey-species.md
  - Concepts:
      - concepts/scores.md
      - concepts/orders.md
      - concepts/datasets.md
      - concepts/raw-data.md
      - concepts/explaining.md
      - concepts/comparing.md
      - concepts/duplicates.md
      - concepts/leaks.md
      - concepts/selecting.md
      - concepts/saturation.md
      - concepts/reports.md
      - concepts/hill-numbers.md
      - concepts/solvers.md
      - concepts/large-data.md
      - concepts/training.md
      - concepts/ensembles.md
      - concepts/weights.md
      - concepts/training-ensembles.md
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/formats.md
      - reference/vendi-score.md
      - API:
          - reference/api/diversa.md
          - reference/api/kernels.md
          - reference/api/ensemble.md
          - reference/api/torch.md
          - reference/api/plot.md
  - Evidence:
      - evidence/benchmarks.md
      - evidence/which-kernel.md
      - evidence/collapse.md
      - evidence/coarse-to-fine.md
      - evidence/cifar10-ensemble.md
      - evidence/p2b.md
  - changes.md
  - architecture.md

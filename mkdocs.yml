# `mkdocs build --strict` writes the manual to site/, and `mkdocs serve` shows it. Both need the extra `docs`.
site_name: Gene NAS
use_directory_urls: false # so that the pages also open from a folder
hooks: [tools/site_files.py] # it makes the paths below relative to the repository
extra_css: [docs/site.css]
theme:
  name: material
  font: false # the theme would fetch its fonts from Google
  features: [content.code.copy, navigation.sections, navigation.footer]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
validation:
  anchors: warn
  omitted_files: warn
not_in_nav: |
  /results/
  /*.md
nav:
  - Overview: README.md
  - Tutorials:
      - docs/tutorials/photos.md
      - docs/tutorials/table.md
      - docs/tutorials/text.md
      - docs/tutorials/model-family.md
      - docs/tutorials/training-loop.md
  - Guides:
      - docs/guides/install.md
      - Search:
          - docs/guides/search.md
          - docs/guides/latency.md
          - docs/guides/images.md
          - docs/guides/tables.md
          - docs/guides/sklearn.md
          - docs/guides/cifar.md
          - docs/guides/benchmark.md
      - Use the result:
          - docs/guides/report.md
          - docs/guides/train.md
          - docs/guides/predict.md
      - Extend:
          - docs/guides/task.md
          - docs/guides/space.md
          - docs/guides/score.md
          - docs/guides/sampler.md
      - Measure Gene elsewhere:
          - docs/guides/loops.md
          - docs/guides/callbacks.md
          - docs/guides/models.md
      - Run:
          - docs/guides/resuming.md
          - docs/guides/clusters.md
          - docs/guides/devices.md
          - docs/guides/cpu.md
  - Explanation:
      - docs/explanation/gene.md
      - docs/explanation/trust.md
      - docs/explanation/search.md
      - docs/explanation/own-problems.md
      - results/README.md
      - docs/explanation/gradients.md
      - docs/explanation/performance.md
      - docs/explanation/theory.md
      - docs/explanation/architecture.md
      - docs/explanation/limits.md
  - Reference:
      - docs/reference/cli.md
      - docs/reference/api.md
      - docs/reference/spaces.md
      - docs/reference/scores.md
      - docs/reference/presets.md
      - docs/reference/values.md
      - docs/reference/formats.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md

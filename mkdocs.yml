site_name: typedpipes
site_description: Typed, runtime-validated DataPipes for PyTorch
site_dir: build/site
use_directory_urls: false
strict: true
not_in_nav: |
  examples/*
  licence.md
validation:
  links:
    anchors: warn
    unrecognized_links: warn
  nav:
    omitted_files: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true, toc_depth: 3 }
hooks: [tools/site_hooks.py]
nav:
  - Start:
      - Overview: index.md
      - tutorial.md
  - Types:
      - static-typing.md
      - validation.md
      - inspecting.md
  - Data:
      - reading-files.md
      - reading-tables.md
      - preparing.md
  - Training:
      - batching.md
      - loading.md
      - trainers.md
  - Extending:
      - writing-pipes.md
      - migrating.md
  - Reference:
      - Op reference: ops.md
      - API reference: api.md
      - performance.md
      - changelog.md
      - architecture.md

site_name: treepolicy
site_description: Reinforcement-learning policies that people can read
theme:
  name: material
  font: false # Or each page would fetch its fonts from elsewhere.
  features: [navigation.sections, content.code.copy]
hooks: [docs/site/links.py]
exclude_docs: site/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true # A command's signature is made from its request.
            show_root_heading: true
            show_source: false
            separate_signature: true
nav:
  - index.md
  - tutorial.md
  - How to:
      - choosing.md
      - environments.md
      - descriptions.md
      - fmu.md
      - simplifying.md
      - distillation.md
      - teachers.md
      - tables.md
      - estimators.md
      - requirements.md
      - stress.md
      - evaluating.md
      - explaining.md
      - inspecting.md
      - reviewing.md
      - deploying.md
      - speed.md
      - experiments.md
  - Reference:
      - reference.md
      - api.md
      - rules.md
      - signals.md
      - actions.md
      - programs.md
      - format.md
      - results.md
      - changelog.md
  - Explanation:
      - dtsemnet.md
      - em.md
      - tnt.md
      - proofs.md
      - architecture.md

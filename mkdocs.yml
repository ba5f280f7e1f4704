site_name: Wayword
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn, absolute_links: warn}
nav:
  - index.md
  - Start: [tutorial.md, tasks.md]
  - Score and analyse: [scoring.md, metrics.md, evaluation.md, checker.md, analysis.md, serve.md]
  - Train models: [recipes.md, store.md, speaker.md, policies.md, images.md, outdoors.md]
  - Bring your own: [api.md, agents.md, extending.md]
  - Keep it running: [upkeep.md]
  - Look up: [settings.md, results.md, speed.md, checked.md]

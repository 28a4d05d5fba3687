name: reviewer
version: 1.0.0
install:
  agent_cards: [agent-cards/reviewer.md, agent-cards/review_skeptic.md]
  files: [agent-cards/review_git.py]

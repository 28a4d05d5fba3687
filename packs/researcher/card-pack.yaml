name: researcher
version: 1.0.0
install:
  agent_cards: [agent-cards/researcher.md, agent-cards/source_reader.md]

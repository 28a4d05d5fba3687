name: coder
version: 1.0.0
install:
  agent_cards: [agent-cards/coder.md]
  tool_cards: [tool-cards/code_search.md]

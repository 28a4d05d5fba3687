type: orchestrator
description: Plans and carries out a larger piece of writing.
agents: [writer, critic, skeptic]
budget: {tokens: 100000, seconds: 600}

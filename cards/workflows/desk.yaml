type: router
description: Sends a request about a text to whoever is best at it.
agents: [writer, critic, skeptic]

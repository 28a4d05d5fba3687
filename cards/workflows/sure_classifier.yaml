type: MAKER
description: Sorts a customer's message by vote, for a small model that is usually but not always right.
worker: classifier
k: 2
match_strategy: structured

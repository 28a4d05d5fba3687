type: parallel
description: Has a text checked for style and for facts at once, and rewritten from both reports.
fan_out: [critic, skeptic]
fan_in: writer

type: chain
description: Writes a piece, and answers with an editor's notes beside it.
cumulative: true
sequence: [writer, critic]

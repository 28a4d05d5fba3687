tests:
  - name: reads the commit that matters
    input: {question: Why was the cache removed?, path: src/prices.py}
    tools:
      recent_commits: |
        4f9c2ab 2026-03-02 Ada: Remove the cache
        91d07e3 2026-02-11 Ada: Round prices to cents
      show_commit:
        - arguments: {commit: 4f9c2ab}
          result: Remove the cache. It served stale prices after midnight.
        - result: Round prices to cents. Totals were off by a fraction.
    expect:
      calls:
        - {tool: recent_commits, arguments: {path: src/prices.py}}
        - {tool: show_commit, arguments: {commit: 4f9c2ab}}
      contains: [4f9c2ab, stale]

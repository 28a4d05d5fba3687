tests:
  - name: asks the historian why something changed
    input: Why was the cache removed?
    tools:
      historian: Commit 4f9c2ab removed the cache, because it served stale prices.
    expect:
      calls: historian
      contains: [4f9c2ab, stale]
  - name: asks the surveyor about size
    input: How many lines of Python are there?
    tools:
      count_lines: ". has 940 lines in 12 files: 812 of .py, 128 of .md. The longest are app.py (301)."
    expect:
      calls: [surveyor, count_lines]
      never_calls: historian
      contains: "812"

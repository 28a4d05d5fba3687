tests:
  - name: answers with what it measured
    input: What is the folder src made of?
    tools:
      count_lines: "src has 940 lines in 12 files: 812 of .py, 128 of .md. The longest are app.py (301)."
    expect:
      calls: {tool: count_lines, arguments: {folder: src}}
      contains: ["812", app.py]
      max_steps: 5

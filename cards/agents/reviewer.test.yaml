tests:
  - name: finds an empty list that now divides by zero
    input: |
      --- a/stats.py
      +++ b/stats.py
      @@ -1,4 +1,2 @@
       def mean(values):
      -    if not values:
      -        return 0.0
           return sum(values) / len(values)
    expect:
      contains: stats.py
      regex: (?i)zero|empty
      max_steps: 3
  - name: says little about a harmless change
    input: |
      --- a/README.md
      +++ b/README.md
      @@ -1 +1 @@
      -Teh parser
      +The parser
    expect:
      regex: \A\s*.{1,300}\s*\Z

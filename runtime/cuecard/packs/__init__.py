"""Card packs: fetched, checked as they would be installed, agreed to, and only then written."""

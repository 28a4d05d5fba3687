"""Every call to a real model goes through litellm, and only from here."""

import os

# litellm reads these as it is imported. Without them it downloads a price list and loads a stray `.env`.
os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")

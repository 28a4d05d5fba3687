"""Every call to a real model goes through litellm, and only from here."""

import os

# Without these litellm downloads a price list and tokenizers, and loads a stray `.env`.
SETTINGS = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}

for _name, _value in SETTINGS.items():
    os.environ.setdefault(_name, _value)

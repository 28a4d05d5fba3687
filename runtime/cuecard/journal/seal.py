"""Stands in for secrets in the journal, in a way that a process that still knows them can undo."""

import hmac
import json

from cuecard.secrets import Secrets


class Seal:
    def __init__(self, salt: bytes) -> None:
        """The salt never leaves the journal, so a tag neither gives its secret away nor can be forged by a model."""
        self._salt = salt
        self._latest: Secrets | None = None
        # From a secret as JSON writes it, the longest first.
        self._tags: dict[str, str] = {}

    def learn(self, secrets: Secrets) -> None:
        if secrets is not self._latest:
            tags = {json.dumps(each)[1:-1]: self._tag(each) for each in secrets} | self._tags
            self._latest, self._tags = secrets, dict(sorted(tags.items(), key=lambda pair: -len(pair[0])))

    def hide(self, text: str) -> str:
        """In JSON text."""
        if not any(secret in text for secret in self._tags):
            return text
        by_value = {json.loads(f'"{secret}"'): tag for secret, tag in self._tags.items()}
        return json.dumps(Secrets(by_value).mask(json.loads(text), by_value), separators=(",", ":"))

    def reveal(self, text: str) -> str:
        for secret, tag in reversed(self._tags.items()) if "[secret:" in text else ():
            text = text.replace(tag, secret)
        return text

    def _tag(self, secret: str) -> str:
        return f"[secret:{hmac.new(self._salt, secret.encode(errors='replace'), 'sha256').hexdigest()[:16]}]"

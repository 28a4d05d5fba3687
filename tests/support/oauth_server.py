"""An authorization server that approves everyone, a keyring in a file, and a browser that only follows redirects."""

import json
import os
import secrets
import sys
from pathlib import Path

from keyring.backend import KeyringBackend
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken

from support.sdk_server import build

# For the variable BROWSER, which is split at colons and then as a shell would.
BROWSER = f"{sys.executable} -IS -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' %s"


class FileKeyring(KeyringBackend):
    priority = 1

    @property
    def path(self):
        return Path(os.environ["KEYRING_FILE"])

    def entries(self):
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def get_password(self, service, username):
        return self.entries().get(username)

    def set_password(self, service, username, password):
        self.path.write_text(json.dumps(self.entries() | {username: password}))

    def delete_password(self, service, username):
        self.set_password(service, username, None)


class Authority:
    """The SDK's handlers around it check the PKCE verifier and the redirect URI."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.requests, self.denies = [], False

    def app(self, url, transport="http"):
        settings = AuthSettings(
            issuer_url=url,
            validate_token_resource=True,
            resource_server_url=f"{url}/{'sse' if transport == 'sse' else 'mcp'}",
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = build(auth=settings, auth_server_provider=self)
        return server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.requests.append(params)
        code = secrets.token_hex()
        facts = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=params.scopes or [], expires_at=2**40, client_id=client.client_id, **facts
        )
        outcome = {"error": "access_denied"} if self.denies else {"code": code}
        return construct_redirect_uri(str(params.redirect_uri), state=params.state, **outcome)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, self.codes.pop(code.code))

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        return self._issue(client, self.refresh.pop(token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, grant):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        facts = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access], self.refresh[refresh] = (
            AccessToken(token=access, **facts),
            RefreshToken(token=refresh, **facts),
        )
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

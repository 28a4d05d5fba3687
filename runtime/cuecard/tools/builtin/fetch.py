"""The `fetch` tool. A model must not be able to reach the machine's own network through it."""

import asyncio
import ipaddress
import re
import socket
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from cuecard import __version__
from cuecard.concurrency import in_thread
from cuecard.errors import ToolError, cause_of
from cuecard.tools.builtin.workspace import Workspace
from cuecard.tools.functions import function_tool
from cuecard.tools.rules import Access, Rules, Subject, matches, matching
from cuecard.tools.tool import Arguments, Tool

if TYPE_CHECKING:
    import httpx2

_SECONDS = 30
_MOST_BYTES = 5 * 2**20
_MOST_REDIRECTS = 10
_PAGE = 40_000
_TEXT = re.compile(r"text/|json|xml|javascript|yaml|^$")
_CARRY_IPV4 = tuple(map(ipaddress.IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96", "::/96")))


def fetch_tool(workspace: Workspace) -> Tool:
    async def fetch(url: str, start: Annotated[int, "The first character, for reading on.", Field(ge=0)] = 0) -> str:
        """Get a web page as Markdown, or another text as it is."""
        import httpx2

        try:
            async with asyncio.timeout(_SECONDS):
                text = await _download(_parsed(url), workspace.rules)
        except (TimeoutError, OSError, httpx2.HTTPError) as error:
            cause = f"no answer within {_SECONDS}s" if isinstance(error, TimeoutError) else cause_of(error)
            raise ToolError(f"`fetch` failed for {url}: {cause}") from None
        end = start + _PAGE
        return text[start:end] + (f"\n[it goes on; fetch again with start={end}]" if len(text) > end else "")

    def access(arguments: Arguments) -> Access:
        url = _parsed(str(arguments.get("url")))
        return Access([_subject(url)], pattern=url.host, always=url.host)

    return replace(function_tool(fetch, "fetch", effect="reads"), access=access)


def _parsed(text: str) -> "httpx2.URL":
    import httpx2

    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL as error:
        raise ToolError(f"`{text}` is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise ToolError(f"`fetch` takes only http:// and https:// URLs with no user name, not `{text}`")
    return url


def _subject(url: "httpx2.URL") -> Subject:
    """Host and path are matched apart, so that `*.example.com` does not cover `evil.test/x.example.com`."""
    host = matching(url.host.rstrip("."), url.netloc.decode())

    def covers(pattern: str) -> bool:
        scheme, _, rest = pattern.removeprefix("domain:").rpartition("://")
        wanted_host, slash, path = rest.partition("/")
        return (
            matches(scheme or "*", url.scheme)
            and host(wanted_host.lower())
            and matches(path if slash else "*", url.raw_path.decode()[1:])
        )

    return covers


async def _download(url: "httpx2.URL", rules: Rules) -> str:
    import httpx2

    agreed = url.host
    for _ in range(_MOST_REDIRECTS):
        verdict = rules.verdict("fetch", Access([_subject(url)]))
        if verdict == "deny" or (verdict == "ask" and url.host != agreed):
            raise ToolError(f"the permission rules do not allow the redirect to {url}; fetch that itself")
        headers = {"Host": url.netloc.decode(), "User-Agent": f"cuecard/{__version__}"}
        addresses = await _addresses(url, rules)
        # To the address that was checked: the name could resolve to another the second time.
        request = httpx2.Request(
            "GET", url.copy_with(host=addresses[0]), headers=headers, extensions={"sni_hostname": url.host}
        )
        async with httpx2.AsyncClient(timeout=None, trust_env=_is_public(addresses[0])) as http:
            response = await http.send(request, stream=True)
            if not response.has_redirect_location:
                return await _text_of(response, url)
            await response.aclose()
        url = _parsed(str(url.join(response.headers["location"])))
    raise ToolError(f"`fetch` gave up after {_MOST_REDIRECTS} redirects")


async def _addresses(url: "httpx2.URL", rules: Rules) -> list[str]:
    found = await in_thread(lambda: socket.getaddrinfo(url.host, None, type=socket.SOCK_STREAM))
    addresses = [str(each[4][0]) for each in sorted(found, key=lambda each: each[0] != socket.AF_INET)]
    if not all(map(_is_public, addresses)) and not rules.names("fetch", _subject(url)):
        rule = f"fetch({url.netloc.decode()})"
        raise ToolError(f"{url.host} is a private or loopback address; the permission rule `{rule}` would allow it")
    return addresses


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        carried = ipaddress.IPv4Address(address.packed[-4:]) if any(address in each for each in _CARRY_IPV4) else None
        address = carried or address.sixtofour or address
    return address.is_global and not address.is_multicast


async def _text_of(response: "httpx2.Response", url: "httpx2.URL") -> str:
    kind = response.headers.get("content-type", "").lower()
    if response.is_error:
        raise ToolError(f"{url} answered {response.status_code} {response.reason_phrase}")
    if not _TEXT.search(kind):
        raise ToolError(f"{url} is {kind}, not text")
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > _MOST_BYTES:
            raise ToolError(f"{url} is larger than the limit of 5 MiB")
    if "html" in kind:
        return await in_thread(lambda: _markdown(bytes(content), response.charset_encoding, url))
    return content.decode(response.encoding or "utf-8", errors="replace")


def _markdown(html: bytes, encoding: str | None, url: "httpx2.URL") -> str:
    from urllib.parse import urljoin

    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    for unseen in page(["script", "style", "noscript", "template", "svg"]):
        unseen.decompose()
    for link in page("a", href=True):
        link["href"] = urljoin(str(url), str(link["href"]))
    return re.sub(r"\n{3,}", "\n\n", MarkdownConverter(heading_style="ATX", strip=["img"]).convert_soup(page)).strip()

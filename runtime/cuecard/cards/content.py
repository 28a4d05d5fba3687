"""Files and MCP content blocks, as the text and attachments of a message."""

import base64
from dataclasses import replace
from typing import Any

from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError
from cuecard.messages import Attachment, Message

# What models take besides text.
MEDIA_TYPES = frozenset(("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"))


def attached(message: Message, content: bytes, name: str) -> Message:
    """The message with a file added: as an attachment if it is an image or a PDF, else as text."""
    if (attachment := Attachment.of(content, name)).media_type in MEDIA_TYPES:
        return replace(message, attachments=(*message.attachments, attachment))
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        help = "attach UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image"
        raise CardError(
            Diagnostic("bad-attachment", f"`{name}` is of no kind that a model reads", None, help)
        ) from None
    return replace(message, text=f'{message.text}\n\n<file name="{name}">\n{text}\n</file>'.lstrip())


def from_blocks(blocks: Any) -> tuple[str, tuple[Attachment, ...]]:
    """`blocks` is one block in its JSON form, a list of them, or plain text."""
    texts: list[str] = []
    attachments: list[Attachment] = []
    for block in blocks if isinstance(blocks, list) else [blocks] if blocks else []:
        source = {"text": block} if isinstance(block, str) else block.get("resource") or block
        media_type, data = source.get("mimeType") or "unknown type", source.get("data") or source.get("blob")
        if "text" in source:
            texts.append(source["text"])
        elif data and media_type in MEDIA_TYPES:
            attachments.append(Attachment(media_type, data, str(source.get("uri", ""))))
        elif data and media_type.startswith(("text/", "application/json")):
            texts.append(base64.b64decode(data).decode(errors="replace"))
        elif data:
            texts.append(f"[{source.get('uri', 'content')} of {media_type}, which cannot be shown]")
        else:
            texts.append(f"[resource {source['uri']}]" if "uri" in source else f"[empty {source['type']}]")
    return "\n".join(texts), tuple(attachments)

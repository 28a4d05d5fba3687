"""What a client sends, as a Message, and a Question as text for it."""

import base64
import json
from collections.abc import Sequence
from typing import Literal

from cuecard.cards.content import MEDIA_TYPES, attached
from cuecard.errors import CardError
from cuecard.messages import Attachment, Message, Question, well_formed
from cuecard.serve.service import Refusal

Block = str | Attachment


def message_of(blocks: Sequence[Block], role: Literal["user", "assistant"] = "user") -> Message:
    text = "\n".join(each for each in blocks if isinstance(each, str))
    return Message(role, well_formed(text), tuple(each for each in blocks if isinstance(each, Attachment)))


def inline_file(media_type: str, content: str | bytes, name: str) -> Block:
    """An image or a PDF is an attachment, and any other file must be text. Content that is a `str` is base64."""
    name = well_formed(name)
    try:
        raw = base64.b64decode(content, validate=True) if isinstance(content, str) else content
        if media_type in MEDIA_TYPES:
            return Attachment(media_type, base64.b64encode(raw).decode(), name)
        message = attached(Message("user"), raw, name or "attachment")
    except ValueError:
        raise Refusal(422, "bad_attachment", "an attachment is not base64") from None
    except CardError as error:
        problem = error.diagnostics[0]
        raise Refusal(422, "bad_attachment", f"{problem.message}; {problem.help}") from None
    return message.text or message.attachments[0]


def in_words(question: Question) -> str:
    choices = f"Answer with one of: {', '.join(question.choices)}" if question.choices else ""
    form = f"Answer with JSON that fits {json.dumps(question.form)}" if question.form else ""
    return "\n\n".join(filter(None, (question.text, question.detail, choices, form)))

"""Replies for the scripted server in each provider's own wire format."""

import json

from support import scripted
from support.scripted import Raw

KEY = "sk-scripted-provider-key"
SIGNATURE = "c2lnbmVkIHRob3VnaHQ="


class OpenAI:
    provider, model, suffix = "openai", "openai.gpt-4o", "/v1"
    error = {"error": {"message": "overloaded", "type": "server_error", "code": 500}}  # noqa: RUF012

    def say(self, *pieces, length=False):
        return scripted.say(*pieces, finish="length" if length else "stop")

    def call(self, tool, /, **arguments):
        return scripted.call(tool, **arguments)

    def unfinished(self, text):
        return [scripted.chunk({"content": text})]

    def billed(self, fresh, cached, output):
        events = self.say("Hi").events
        events[-2]["usage"] = {
            "prompt_tokens": fresh + cached,
            "completion_tokens": output,
            "total_tokens": fresh + cached + output,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        return Raw(events)

    def tools(self, request):
        return {name: tool["parameters"] for name, tool in request.tools.items()}


class Responses:
    provider, model, suffix = "responses", "responses.gpt-5.2", "/v1"
    error = {"type": "error", "code": "server_error", "message": "overloaded", "param": None, "sequence_number": 9}  # noqa: RUF012

    def say(self, *pieces, length=False):
        return self._reply(self._text(pieces), length=length)

    def call(self, tool, /, **arguments):
        thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
        call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": tool, "status": "completed"}
        text = json.dumps(arguments)
        return self._reply(
            [
                {"type": "response.output_item.added", "output_index": 0, "item": thought},
                {"type": "response.output_item.done", "output_index": 0, "item": thought},
                {"type": "response.output_item.added", "output_index": 1, "item": call | {"arguments": ""}},
                {"type": "response.function_call_arguments.delta", "output_index": 1, "item_id": "fc_1", "delta": text},
                {"type": "response.output_item.done", "output_index": 1, "item": call | {"arguments": text}},
            ]
        )

    def unfinished(self, text):
        return self.say(text).events[:-2]

    def billed(self, fresh, cached, output):
        return self._reply(self._text(["Hi"]), usage=(fresh, cached, output))

    def tools(self, request):
        return {tool["name"]: tool["parameters"] for tool in request.body["tools"]}

    def _text(self, pieces):
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        place = {"output_index": 0, "item_id": "msg_1", "content_index": 0}
        whole = {"type": "output_text", "text": "".join(pieces), "annotations": []}
        return [
            {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
            *({"type": "response.output_text.delta", **place, "delta": piece} for piece in pieces),
            {"type": "response.output_item.done", "output_index": 0, "item": item | {"content": [whole]}},
        ]

    def _reply(self, events, length=False, usage=(10, 0, 5)):
        fresh, cached, output = usage
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.2", "output": []}
        status = "incomplete" if length else "completed"
        end = response | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if length else None,
            "output": [event["item"] for event in events if event["type"] == "response.output_item.done"],
            "usage": {
                "input_tokens": fresh + cached,
                "input_tokens_details": {"cached_tokens": cached},
                "output_tokens": output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": fresh + cached + output,
            },
        }
        start = {"type": "response.created", "response": response | {"status": "in_progress"}}
        return Raw([start, *events, {"type": f"response.{status}", "response": end}])


class Anthropic:
    provider, model, suffix = "anthropic", "anthropic.claude-sonnet-4-5", ""
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}}  # noqa: RUF012

    def say(self, *pieces, length=False):
        text = self._block(0, {"type": "text", "text": ""}, *({"type": "text_delta", "text": each} for each in pieces))
        return self._reply(text, "max_tokens" if length else "end_turn")

    def call(self, tool, /, **arguments):
        thought = self._block(
            0,
            {"type": "thinking", "thinking": ""},
            {"type": "thinking_delta", "thinking": "Let me "},
            {"type": "thinking_delta", "thinking": "look."},
            {"type": "signature_delta", "signature": SIGNATURE},
        )
        call = self._block(
            1,
            {"type": "tool_use", "id": "toolu_1", "name": tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(arguments) if arguments else ""},
        )
        return self._reply(thought + call, "tool_use")

    def unfinished(self, text):
        return self.say(text).events[:-2]

    def billed(self, fresh, cached, output, written=0):
        events = self.say("Hi").events
        usage = {"input_tokens": fresh, "cache_read_input_tokens": cached, "cache_creation_input_tokens": written}
        events[0]["message"]["usage"] |= usage
        events[-2]["usage"] = {"output_tokens": output}
        return Raw(events)

    def tools(self, request):
        return {tool["name"]: tool["input_schema"] for tool in request.body["tools"]}

    def _block(self, index, start, *deltas):
        return [
            {"type": "content_block_start", "index": index, "content_block": start},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]

    def _reply(self, events, reason):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": []}
        start = {"type": "message_start", "message": message | {"usage": {"input_tokens": 10, "output_tokens": 1}}}
        end = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}}
        return Raw([start, *events, end, {"type": "message_stop"}])


class Gemini:
    provider, model, suffix = "google", "google.gemini-2.5-pro", "/v1beta"
    error = {"error": {"code": 503, "message": "overloaded", "status": "UNAVAILABLE"}}  # noqa: RUF012

    def say(self, *pieces, length=False):
        return self._reply([{"text": piece} for piece in pieces], "MAX_TOKENS" if length else "STOP")

    def call(self, tool, /, **arguments):
        return self._reply([{"functionCall": {"name": tool, "args": arguments}, "thoughtSignature": SIGNATURE}], "STOP")

    def unfinished(self, text):
        return self.say(text, "").events[:-1]

    def billed(self, fresh, cached, output):
        events = self.say("Hi").events
        events[-1]["usageMetadata"] = self._usage(fresh, cached, output)
        return Raw(events)

    def tools(self, request):
        (tools,) = request.body["tools"]
        return {tool["name"]: tool.get("parameters") for tool in tools["function_declarations"]}

    def _usage(self, fresh, cached, output):
        return {
            "promptTokenCount": fresh + cached,
            "cachedContentTokenCount": cached,
            "candidatesTokenCount": output,
            "totalTokenCount": fresh + cached + output,
        }

    def _reply(self, parts, reason):
        events = [{"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]} for part in parts]
        events[-1]["candidates"][0]["finishReason"] = reason
        events[-1]["usageMetadata"] = self._usage(10, 0, 5)
        return Raw(events)


PROVIDERS = OPENAI, RESPONSES, ANTHROPIC, GEMINI = OpenAI(), Responses(), Anthropic(), Gemini()


def provider_blocks(root):
    """The config that sends all of these providers to the server at `root`."""
    return {each.provider: {"base_url": root + each.suffix, "api_key": KEY} for each in PROVIDERS}

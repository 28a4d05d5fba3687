"""The Model that a runtime uses: it sends each request to whatever serves its endpoint."""

from dataclasses import replace

from cuecard.concurrency import preload
from cuecard.messages import Message, Usage
from cuecard.models import offline
from cuecard.models.protocol import Model, ModelRequest, OnDelta
from cuecard.models.worker import NoWorkerError
from cuecard.project.model_names import OFFLINE


class ModelRouter:
    def __init__(self, worker: Model | None = None) -> None:
        """Calls that need litellm go to the worker if there is one, and are made in this process if not."""
        self._worker, self._worker_works = worker, True
        self._local: Model | None = None

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> Message:
        endpoint = request.endpoint
        if endpoint.provider == OFFLINE:
            answer = offline.passthrough if endpoint.model == "passthrough" else offline.playback
            reply = answer(request.messages)
            on_delta("text", reply.text)
            return replace(reply, model=endpoint.name, usage=Usage(cost=0.0))
        if self._worker and self._worker_works and not endpoint.signs_in:
            try:
                return await self._worker.complete(request, on_delta)
            except NoWorkerError:
                self._worker_works = False
        return await (await self._in_process()).complete(request, on_delta)

    async def close(self) -> None:
        for model in filter(None, (self._worker, self._local)):
            await model.close()

    async def _in_process(self) -> Model:
        await preload("cuecard.models.litellm.model")
        from cuecard.models.litellm.model import LiteLLMModel

        self._local = self._local or LiteLLMModel()
        return self._local

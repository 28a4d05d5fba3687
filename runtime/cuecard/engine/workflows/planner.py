from dataclasses import dataclass, field, replace
from typing import Any

from cuecard.cards.workflows import PlannerCard
from cuecard.concurrency import together
from cuecard.engine.workflows.run import Run
from cuecard.errors import LimitError
from cuecard.messages import Message

MAX_STEPS = 50
_MOST_TASKS = 64
_HOW_STEPS_RUN = "The tasks of one step run side by side, so a task that needs another's result goes in a later step."


async def plan(card: PlannerCard, run: Run) -> Message:
    is_orchestrator = card.type == "orchestrator"
    wanted = card.plan_iterations if card.plan_iterations is not None else 5 if is_orchestrator else 0
    limit = wanted if wanted > 0 else MAX_STEPS
    work, step = _Work(run), _step_schema(card)
    if (card.plan_type or ("full" if is_orchestrator else "iterative")) == "full":
        steps = {"type": "array", "items": step, "maxItems": limit}
        schema = {"type": "object", "properties": {"steps": steps}, "required": ["steps"]}
        whole = await run.decide("plan:1", f"{work}\n\nPlan every step that this takes. {_HOW_STEPS_RUN}", schema)
        for number, each in enumerate(whole["steps"], 1):
            await work.do(number, each["tasks"])
    else:
        step["properties"]["is_complete"] = {"type": "boolean", "description": "True, with no tasks, when all is done."}
        step["required"] = ["tasks", "is_complete"]
        for number in range(1, limit + 2):
            following = await run.decide(f"plan:{number}", f"{work}\n\nPlan the next step. {_HOW_STEPS_RUN}", step)
            if following["is_complete"]:
                break
            if number > limit:
                raise LimitError(f"`{card.name}` had not finished at its `plan_iterations` of {limit}")
            await work.do(number, following["tasks"])
    reply = await run.think(
        "answer", f"{work}\n\nThe work is done. From these results, give the answer to the objective."
    )
    return Message("assistant", reply.text)


def _step_schema(card: PlannerCard) -> dict[str, Any]:
    task = {
        "type": "object",
        "properties": {"description": {"type": "string"}, "agent": {"type": "string", "enum": list(card.agents)}},
        "required": ["description", "agent"],
    }
    tasks = {"type": "array", "items": task, "maxItems": _MOST_TASKS}
    return {"type": "object", "properties": {"description": {"type": "string"}, "tasks": tasks}, "required": ["tasks"]}


@dataclass
class _Work:
    run: Run
    results: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n\n".join((f"<objective>\n{self.run.request.text}\n</objective>", *self.results))

    async def do(self, step: int, tasks: list[dict[str, str]]) -> None:
        """Different agents work at the same time, and one agent does its tasks in order."""
        results: dict[int, str] = {}

        async def work_of(agent: str) -> None:
            known = str(self)
            for index, task in enumerate(tasks):
                if task["agent"] == agent:
                    text = f"{known}\n\nYour part of the objective is this task:\n{task['description']}"
                    reply = await self.run.tell(agent, f"task:{step}.{index + 1}", replace(self.run.request, text=text))
                    results[index] = (
                        f'<result agent="{agent}">\n<task>{task["description"]}</task>\n{reply.text}\n</result>'
                    )
                    known += f"\n\n{results[index]}"

        await together(map(work_of, dict.fromkeys(task["agent"] for task in tasks)))
        self.results += (results[index] for index in sorted(results))

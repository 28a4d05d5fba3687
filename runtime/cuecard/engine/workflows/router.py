from cuecard.cards.workflows import RouterCard
from cuecard.engine.workflows.run import Run
from cuecard.messages import Message


async def route(card: RouterCard, run: Run) -> Message:
    chosen = card.agents[0]
    if len(card.agents) > 1:
        schema = {
            "type": "object",
            "properties": {
                "reasoning": {"type": "string"},
                "agent": {"type": "string", "enum": list(card.agents)},
                "confidence": {"type": "string", "description": "high, medium or low"},
            },
            "required": ["agent"],
        }
        question = f"Which agent should answer this request?\n\n<request>\n{run.request.text}\n</request>"
        chosen = (await run.decide("route", question, schema))["agent"]
    return await run.pass_on(chosen, "answer", final=True)

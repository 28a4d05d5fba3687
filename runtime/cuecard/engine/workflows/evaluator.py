from dataclasses import replace

from cuecard.cards.workflows import EvaluatorOptimizerCard
from cuecard.engine.workflows.run import Run
from cuecard.messages import Message

_RATINGS = ["POOR", "FAIR", "GOOD", "EXCELLENT"]
_EVALUATION = {
    "type": "object",
    "properties": {
        "feedback": {"type": "string", "description": "What is wrong or missing, and how to mend it."},
        "focus_areas": {"type": "array", "items": {"type": "string"}},
        "rating": {"type": "string", "enum": _RATINGS},
        "needs_improvement": {"type": "boolean"},
    },
    "required": ["feedback", "rating", "needs_improvement"],
}


async def refine(card: EvaluatorOptimizerCard, run: Run) -> Message:
    advice = f"\n\n{card.refinement_instruction}" if card.refinement_instruction else ""
    draft = best = await run.pass_on(card.generator, "draft:1", final=True)
    best_rank = -1
    for number in range(1, card.max_refinements + 2):
        shown = f"<request>\n{run.request.text}\n</request>\n\n<draft>\n{draft.text}\n</draft>"
        question = replace(run.request, text=f"Rate how well this draft meets the request.{advice}\n\n{shown}")
        verdict = await run.ask(card.evaluator, f"rating:{number}", question, _EVALUATION)
        if not verdict["needs_improvement"]:
            return draft
        if (rank := _RATINGS.index(verdict["rating"])) > best_rank:
            best, best_rank = draft, rank
        if rank >= _RATINGS.index(card.min_rating) or number > card.max_refinements:
            break
        focus = "".join(f"\n- {area}" for area in verdict.get("focus_areas", ()))
        feedback = f"That draft was rated {verdict['rating']}. {verdict['feedback']}{focus}{advice}"
        again = Message("user", f"{feedback}\n\nWrite a better one. Give only the new draft.")
        draft = await run.pass_on(card.generator, f"draft:{number + 1}", draft, again, final=True)
    return best

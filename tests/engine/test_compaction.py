import pytest

from cuecard import AgentCard, RunError, Runtime
from support.scripted import call, fail

OVERFLOW = fail(400, "This model's maximum context length is 1000 tokens")
SUMMARISER = "You summarise"


def page(number: int):
    return f"page {number} " + "x" * 1500


def small_model(reply):
    """Reads 4,000 characters at most, and refuses a result without its call."""

    def answer(request):
        calls = [each["id"] for message in request.messages for each in message.get("tool_calls", ())]
        assert calls == [message["tool_call_id"] for message in request.messages if message["role"] == "tool"]
        return OVERFLOW if sum(len(text or "") for text in request.texts) > 4000 else reply(request)

    return answer


def runtime(**params):
    return Runtime([AgentCard(instruction="Read.", function_tools=[page], request_params=params)])


async def test_an_overflow_is_met_with_a_summary_that_keeps_calls_with_their_results(project, model):
    script = iter([*(call("page", number=n) for n in range(5)), "Done", "ok"])
    model.always(small_model(lambda request: next(script)), to="Read.")
    model.always(small_model(lambda request: "Summary"), to=SUMMARISER)
    async with runtime() as running:
        session = running.session()
        assert (await session.send("Read it all")).text == "Done"
        await session.send("More")
        whole = [record for record in running.journal.records(session.id).values() if "tool" in record.data]
    summary, asked, *_, last_page, answer, more = model.requests[-1].texts
    assert (summary.endswith("Summary"), asked, last_page[:6], answer, more) == (
        True,
        "Read it all",
        "page 4",
        "Done",
        "More",
    )
    assert len(whole) == 5
    async with runtime() as running:
        assert running.resume().history == session.history


async def test_it_happens_by_itself_near_the_limit_and_a_long_history_is_read_in_parts(project, model):
    model.always(small_model(lambda request: "Summary"), to=SUMMARISER)
    model.will("y" * 9000, call("page", number=1), "ok")
    async with runtime(context_window=500) as running:
        session = running.session()
        await session.send("Write")
        await session.send("Look")
    assert len(model.sent_to(SUMMARISER)) > 2
    assert [len(request.texts) for request in model.sent_to("Read.")] == [1, 3, 4]


async def test_compact_on_request(project, model):
    model.always("Summary", to=SUMMARISER)
    model.always("A long answer, well worth summarising")
    async with runtime() as running:
        session = running.session()
        await session.send("One")
        await session.compact()
        await session.send("Two")
    assert model.requests[-1].texts == ["A summary of this conversation so far:\n\nSummary", "Two"]


@pytest.mark.parametrize(
    "summary", [OVERFLOW, fail(400, "down"), "z" * 5000, "Short"], ids=["overflow", "fails", "grows", "no help"]
)
async def test_when_summarising_does_not_help_it_stops_and_the_session_goes_on(project, model, summary):
    model.always(summary, to=SUMMARISER)
    model.always(small_model(lambda request: "a" * 2000), to="Read.")
    async with runtime() as running:
        session = running.session()
        await session.send("One")
        with pytest.raises(RunError, match=r"could not be|too long"):
            await session.send("q" * 5000)
        await session.send("Two")
    assert model.requests[-1].texts == ["One", "a" * 2000, "Two"]
    assert len(model.requests) < 10

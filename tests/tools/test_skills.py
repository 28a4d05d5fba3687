import json

from cuecard import Runtime
from support.project import until
from support.scripted import call

SKILL = ".claude/skills/release/SKILL.md"


async def test_a_skill_is_listed_and_read_on_demand_without_a_shell(project, model):
    project.card("a", "Help.")
    project.write(SKILL, "---\nname: Release\ndescription: Use when: shipping <it>\n---\nSee steps.md.")
    project.write(".claude/skills/release/steps.md", "Tag it.")
    model.will(call("read_skill", path="release"), call("read_skill", path="release/steps.md"), "Done")

    async with Runtime() as runtime:
        await runtime.run("a", "Go")

    first, _, last = model.requests
    assert "<description>Use when: shipping &lt;it&gt;</description>" in first.instructions
    assert ("See steps.md" in first.instructions, list(first.tools)) == (False, ["read_skill"])
    assert (last.results[0].endswith("See steps.md."), last.results[1]) == (True, "Tag it.")


async def test_read_skill_reads_nothing_else(project):
    project.write(SKILL, "---\ndescription: D\n---\n")
    (project.root / ".claude/skills/release/link").symlink_to(project.write("private.txt", "classified"))
    async with Runtime(model="passthrough") as runtime:
        for path in ("private.txt", "release/../../../private.txt", "release/link"):
            reply = await runtime.run(None, f"***CALL_TOOL read_skill {json.dumps({'path': path})}")
            assert "is not a skill or a file in a skill's folder" in reply.text


async def test_a_card_chooses_its_skills(project, model):
    project.write(SKILL, "---\ndescription: Usual\n---\n")
    project.write("mine/own/SKILL.md", "---\ndescription: Chosen\n---\n")
    project.card("none", skills=[])
    project.card("own", "A {{agentSkills}}B", skills="mine")
    model.always("ok")
    async with Runtime() as runtime:
        await runtime.run("none", "Hi")
        await runtime.run("own", "Hi")
    none, own = model.requests
    assert (none.instructions, none.tools) == ("Help.", {})
    assert ("Chosen" in own.instructions, "Usual" in own.instructions, own.instructions[-1]) == (True, False, "B")


async def test_skills_go_live_and_a_broken_one_stays_as_it_was(project):
    async with Runtime(watch=True) as runtime:
        project.write(SKILL, "---\ndescription: One\n---\n")
        await until(lambda: runtime.snapshot.settings.skills)
        project.write(SKILL, "---\ndescription: Two\n")
        report = await runtime.reload()
        assert runtime.snapshot.settings.skills["release"].description == "One"
        assert [(each.severity, each.code) for each in report.diagnostics] == [("warning", "unclosed-front-matter")]
        project.write(SKILL, "---\ndescription: Three\n---\n")
        assert (await runtime.reload()).changes == ("skills: release",)

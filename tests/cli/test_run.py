import os
import subprocess
import sys
from pathlib import Path

import pytest

CARD = """\
#!/usr/bin/env -S cuecard run
---
variables:
  city:
  tone: {default: plain}
---
Describe ${city} in a {{tone}} way. ${HOME}
"""


def test_an_executable_card_sends_its_body_or_takes_a_message(project, model):
    script = project.write("describe", CARD)
    script.chmod(0o755)
    project.write("private.txt", "classified")
    model.always("ok")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    done = subprocess.run([script, "--var", "city=a: b=c"], env=env, input="", capture_output=True, text=True)
    project.run("run", "describe", "--var", "city={{file:private.txt}}", "Briefly", "please", input="Notes")

    assert (done.stdout, model.requests[0].last) == ("ok\n", "Describe a: b=c in a plain way. ${HOME}")
    assert model.requests[1].instructions == "Describe {{file:private.txt}} in a plain way. ${HOME}"
    assert model.requests[1].last == "Briefly please\n\nNotes"


@pytest.mark.parametrize(
    ("arguments", "told"), [([], "describe:4:3: error[missing-variable]"), (["--var", "cty=x"], "did you mean `city`?")]
)
def test_a_missing_or_unknown_variable_is_named(project, arguments, told):
    project.write("describe", CARD)
    done = project.run("run", "describe", *arguments)
    assert (done.returncode, told in done.stderr) == (2, True)


def test_an_mcphost_script_runs(project, model, monkeypatch):
    monkeypatch.setenv("TEAM", "core")
    project.write(
        "report.sh",
        f"""\
        #!/usr/bin/env -S mcphost script
        ---
        model: "openai:${{name:-small}}"
        provider-url: {model.url}
        provider-api-key: local
        max-tokens: 50
        mcpServers:
          plan: {{type: builtin, name: todo}}
        ---
        Report on ${{repo}} for ${{env://TEAM}}, ${{count:-3}} items.
        """,
    )
    model.will("Report")
    done = project.run("run", "report.sh", "--args:repo", "cuecard")
    [request] = model.requests
    assert (done.stdout, request.last) == ("Report\n", "Report on cuecard for core, 3 items.")
    assert (request.model, request.body["max_tokens"], list(request.tools)) == ("small", 50, ["todo"])

"""The `todo` tool. The list lives in the conversation, so it is saved and forked with it."""

from typing import Literal

from pydantic import BaseModel

from cuecard.tools.builtin.workspace import Workspace
from cuecard.tools.functions import function_tool
from cuecard.tools.tool import Tool

_BOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class Task(BaseModel, defer_build=True):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


def todo_tool(workspace: Workspace) -> Tool:
    async def todo(todos: list[Task]) -> str:
        """Keep a plan for work of several steps. Give the whole list each time, with each task's status."""
        done = sum(task.status == "completed" for task in todos)
        return "\n".join([*(f"{_BOXES[task.status]} {task.content}" for task in todos), f"{done} of {len(todos)} done"])

    return function_tool(todo, "todo", effect="reads")

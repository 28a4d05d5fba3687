import pytest

from cuecard import Runtime
from support.mcp_servers import use

pytestmark = pytest.mark.slow


async def test_the_filesystem_server_works_in_the_folder_that_it_is_given(project, npm_programs):
    project.write("notes/a.txt", "Milk")
    project.write("private.txt", "No")
    project.card("a", mcp_connect=[f"{npm_programs}/mcp-server-filesystem notes"])

    async with Runtime() as runtime:
        read = "mcp-server-filesystem__read_text_file"
        assert await use(runtime, read, path=str(project.root / "notes/a.txt")) == "Milk"
        assert "Access denied" in await use(runtime, read, path=str(project.root / "private.txt"))

"""Lists toolgate's tools and calls one, with the official SDK: client.py MODE URL|PROGRAM."""

import asyncio
import sys

from mcp import Client, StdioServerParameters


async def main(mode, target):
    if not target.startswith("http"):
        target = StdioServerParameters(command=target, args=["mcp", "--tools=all"])
    async with Client(target, mode=mode) as client:
        listing = await client.list_tools()
        print(client.protocol_version, listing.tools[0].name)
        result = await client.call_tool("exec_shell_command", {"command": "echo $((6 * 7))"})
        print(result.content[0].text)


asyncio.run(main(*sys.argv[1:]))

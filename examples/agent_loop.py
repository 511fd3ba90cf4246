"""An agent loop on the OpenAI SDK, with toolgate's tools.

    toolgate serve --tools all          # in your project
    pip install openai
    MODEL=... python agent_loop.py "fix the failing test"

OPENAI_API_KEY and OPENAI_BASE_URL choose the provider; a local server works too.
TOOLGATE_URL and TOOLGATE_API_KEY say where toolgate is.
"""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

from openai import OpenAI

TOOLGATE = os.environ.get("TOOLGATE_URL", "http://127.0.0.1:8080")
MAX_TURNS = 30


def toolgate(call: str | None = None) -> Any:
    """List the tools or, given a model's call, run it and return the message to append."""
    request = Request(
        f"{TOOLGATE}/tools?format=openai",
        data=call.encode() if call else None,
        headers={"X-Api-Key": os.environ.get("TOOLGATE_API_KEY", "")},
    )
    with urlopen(request) as response:
        return json.load(response)


def solve(task: str, model: str) -> str:
    client, tools = OpenAI(), toolgate()
    messages: list[Any] = [{"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        reply = client.chat.completions.create(model=model, messages=messages, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        for call in message.tool_calls:
            print(call.model_dump_json(), file=sys.stderr)
            messages.append(toolgate(call.model_dump_json()))
    sys.exit(f"no answer after {MAX_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) != 2 or "MODEL" not in os.environ:
        sys.exit(__doc__)
    print(solve(sys.argv[1], os.environ["MODEL"]))

"""An agent on the OpenAI Agents SDK, which knows nothing of twinroll."""

from agents import Agent, Runner, function_tool


@function_tool
def look() -> str:
    """Looks at the thing."""
    return "It is BLUE."


helper = Agent(name="Helper", instructions="Be brief.", tools=[look])


async def solve(task):
    result = await Runner.run(helper, task["question"])
    return result.final_output == task["answer"]

"""A task of `verifiers`, played by its own agent and marked by its own reward."""

import os

import verifiers.v1 as vf


class Question(vf.TaskData):
    answer: str


class Quiz(vf.Task[Question]):
    @vf.reward
    async def is_right(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.answer)


async def solve(task):
    client = vf.EvalClientConfig(
        base_url=os.environ["OPENAI_BASE_URL"], api_key_var="OPENAI_API_KEY"
    )
    config = vf.AgentConfig(
        model="policy", client=client, harness={"id": "null"}, runtime=vf.SubprocessConfig()
    )
    trace = await vf.Agent(config).run(
        Quiz(Question(prompt=task["question"], answer=task["answer"]))
    )
    if trace.has_error:
        raise RuntimeError(trace.last_error)
    return trace.reward

"""An agent on LangGraph, which knows nothing of twinroll."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def look() -> str:
    """Looks at the thing."""
    return "It is BLUE."


model = ChatOpenAI(model="gpt-4o-mini").bind_tools([look])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
graph.add_node("tools", ToolNode([look]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
helper = graph.compile()


def solve(task):
    return helper.invoke({"messages": task["question"]})["messages"][-1].content == task["answer"]

"""A bicycle shop's agent, which looks up and cancels orders."""

import json

from openai import OpenAI

MODEL = "smollm2-tools"
SYSTEM = (
    "You help the customers of a bicycle shop. Use a tool to look up or cancel an order, "
    "then answer in one sentence."
)
MOST_STEPS = 4
ORDERS = {
    "BK-17": {"status": "shipped", "arrives": "Thursday"},
    "BK-52": {"status": "packing"},
    "BK-61": {"status": "shipped"},
    "BK-70": {"status": "not shipped"},
}


def get_order(id: str) -> object:
    """Look up the status of an order."""
    return ORDERS.get(id, {"error": "no such order"})


def cancel_order(id: str) -> object:
    """Cancel an order."""
    if id not in ORDERS or ORDERS[id]["status"] == "shipped":
        return {"error": "that order cannot be cancelled"}
    return "cancelled"


TOOLS = {"get_order": get_order, "cancel_order": cancel_order}
PARAMETERS = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
DEFINITIONS = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS},
    }
    for name, tool in TOOLS.items()
]
client = OpenAI()


def answer(question: str) -> str:
    """Runs the tools that the model asks for, until it answers in words."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    for _ in range(MOST_STEPS):
        response = client.chat.completions.create(
            model=MODEL, messages=messages, tools=DEFINITIONS, temperature=0, max_tokens=150
        )
        said = response.choices[0].message
        if not said.tool_calls:
            return said.content or ""
        messages.append(said.to_dict())
        for call in said.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
    return "Sorry, I could not finish that."

"""An order that is reserved and paid for, waits for a person's approval, and ships or is undone.

Each command is a new process, and days may pass between them:

    python order_saga.py place 120
    python order_saga.py waiting
    python order_saga.py approve RUN_ID QUESTION_ID     # or: reject
"""

import sys

from jido_actors import Err
from jido_actors.workflow import END, START, Completed, Failed, Graph, Interrupted, SqliteSaver, interrupt

NEEDS_APPROVAL = 100


def reserve(state):
    print("reserved the goods")
    return {"reservation": f"shelf-{state['amount'] % 7}"}


def release(state):
    print(f"released {state['reservation']}")


def charge(state, context):
    # A payment service that is given this key charges once, however often the node is tried.
    print(f"charged {state['amount']}")
    return {"payment": context.idempotency_key}


def refund(state, context):
    # If the charge timed out, it wrote nothing, but the service can still find it by the same key.
    print(f"refunded {state['amount']}, whose charge was {context.outcome}")


def review(state):
    if state["amount"] >= NEEDS_APPROVAL and not interrupt(f"Ship an order of {state['amount']}?"):
        return Err("the order was rejected")
    return None


def ship(state):
    print(f"shipped from {state['reservation']}")


graph = Graph("order", version=1)
graph.add_node("reserve", reserve, compensate=release)
graph.add_node("charge", charge, compensate=refund, timeout=10, max_attempts=3)
graph.add_node("review", review)
graph.add_node("ship", ship)
graph.add_edge(START, ["reserve", "charge"])
graph.add_edge("reserve", "review")
graph.add_edge("charge", "review")
graph.add_join("review", ["reserve", "charge"])
graph.add_edge("review", "ship")
graph.add_edge("ship", END)

saver = SqliteSaver("orders.db")
workflow = graph.compile(saver=saver)


def report(result):
    match result:
        case Completed(run_id=run_id):
            print(f"{run_id} completed")
        case Interrupted(run_id=run_id, interrupt_id=question_id, value=question):
            print(f"{run_id} {question_id} {question}")
        case Failed(error=error, run_id=run_id):
            print(f"{run_id} failed: {error.message}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["place", amount]:
            report(workflow.invoke({"amount": int(amount)}))
        case ["waiting"]:
            for run in saver.runs("paused"):
                for question in run.pending:
                    print(f"{run.run_id} {question.interrupt_id} {question.value}")
        case ["approve" | "reject" as answer, run_id, question_id]:
            report(workflow.resume(run_id, answer == "approve", interrupt_id=question_id))
        case _:
            sys.exit(__doc__)

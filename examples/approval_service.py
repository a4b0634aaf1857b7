"""A web service in which a large refund waits for a person's approval, for days if need be.

    pip install jido-actors fastapi uvicorn
    uvicorn --app-dir examples approval_service:app

    POST /refunds                   {"order": "A-17", "amount": "250.00"}
    GET  /refunds?status=paused
    POST /refunds/A-17/decision     {"approved": true, "interrupt_id": "..."}

Runs are stored in the file that REFUNDS_DB names, so they survive a restart, and several server processes can
share them. The order is the run's id, so a request that is sent twice cannot refund twice.
Put your own authentication in front of it.
"""

import asyncio
import contextlib
import logging
import os
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
from fastapi import FastAPI, HTTPException, Path, Request
from fastapi.responses import JSONResponse

import jido_actors as jido
from jido_actors.errors import RunConflictError
from jido_actors.workflow import END, START, Failed, Graph, SqliteSaver, interrupt

NEEDS_APPROVAL_ABOVE = Decimal(100)
ORDER = r"^[A-Za-z0-9_-]{1,64}$"
Order = Annotated[str, Path(pattern=ORDER)]


def review(state):
    if state["amount"] <= NEEDS_APPROVAL_ABOVE:
        return {"approved": True}
    return {"approved": interrupt(f"Refund {state['amount']} for order {state['order']}?")}


def pay(state, context: jido.Context):
    # Call your payment provider here. Given this key, it pays once, however often a crash repeats the node.
    return {"payment": context.idempotency_key}


graph = Graph("refund", version=1)
graph.add_node("review", review)
graph.add_node("pay", pay, timeout=10, max_attempts=3)
graph.add_edge(START, "review")
graph.add_conditional_edge("review", lambda state: "pay" if state["approved"] else END, ["pay", END])
graph.add_edge("pay", END)
saver = SqliteSaver(os.environ.get("REFUNDS_DB", "refunds.db"))
refunds = graph.compile(saver=saver)


class Refund(pydantic.BaseModel):
    order: str = pydantic.Field(pattern=ORDER)
    amount: Decimal = pydantic.Field(gt=0, max_digits=12, decimal_places=2)


class Decision(pydantic.BaseModel):
    approved: pydantic.StrictBool
    interrupt_id: str  # So that a decision goes only to the question that the person saw.


class Question(pydantic.BaseModel, from_attributes=True):
    interrupt_id: str
    value: str


class State(Refund):
    approved: bool | None = None
    payment: str | None = None


class Run(pydantic.BaseModel, from_attributes=True):
    status: str
    state: State
    pending: list[Question]


def recover_cut_off_runs():
    for run in saver.runs("running"):
        with contextlib.suppress(RunConflictError):  # Another server process has it.
            logging.info("recovered %s", refunds.recover(run.run_id))


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    await asyncio.to_thread(recover_cut_off_runs)
    with saver:
        yield


app = FastAPI(title="Refunds", lifespan=lifespan)


@app.exception_handler(RunConflictError)
def conflict(request: Request, error: RunConflictError):
    return JSONResponse({"detail": error.message}, 409)


# Handlers are plain functions, which FastAPI runs on threads, since each waits for the disk.


@app.post("/refunds", status_code=201)
def request_refund(refund: Refund) -> Run:
    return outcome_of(refunds.invoke(refund.model_dump(), run_id=refund.order), refund.order)


@app.post("/refunds/{order}/decision")
def decide(order: Order, decision: Decision) -> Run:
    get_refund(order)
    return outcome_of(refunds.resume(order, decision.approved, interrupt_id=decision.interrupt_id), order)


@app.get("/refunds")
def list_refunds(status: Literal["running", "paused", "completed", "failed"] | None = None) -> list[Run]:
    return [Run.model_validate(run) for run in saver.runs(status)]


@app.get("/refunds/{order}")
def get_refund(order: Order) -> Run:
    if (run := saver.get(order)) is None:
        raise HTTPException(404, f"there is no refund for order {order}")
    return Run.model_validate(run)


def outcome_of(result, order: str) -> Run:
    if isinstance(result, Failed):
        logging.error("the refund for order %s failed", order, exc_info=result.error)
        raise HTTPException(502, f"the refund failed: {result.error.type}")
    return get_refund(order)

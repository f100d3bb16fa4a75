"""Part 6: POST /ask. It has no login, so it listens on loopback only."""

from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from pydantic import BaseModel, StringConstraints

from assistant.contract import MAX_QUESTION_CHARS, Ask, BudgetError, ClientError, Json, Mode


class Question(BaseModel, extra="forbid"):
    question: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_QUESTION_CHARS)
    ]
    mode: Mode = "answer"


def serve(ask: Ask, port: int) -> None:
    app = FastAPI(title="Help-centre assistant", openapi_url=None)
    # Otherwise a web page could reach us by pointing its own host name at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.exception_handler(RequestValidationError)
    def refuse(request: Request, error: RequestValidationError) -> JSONResponse:
        # FastAPI's own handler echoes the input, and fails on input such as NaN.
        problems = [f"{problem['loc'][-1]!r}: {problem['msg']}" for problem in error.errors()]
        return JSONResponse({"detail": "; ".join(problems)}, 422)

    @app.post("/ask")
    def post_ask(body: Question) -> Json:
        try:
            return ask(body.question, body.mode)
        except ClientError as error:
            status = 429 if isinstance(error, BudgetError) else 502
            raise HTTPException(status, str(error)) from None

    uvicorn.run(app, host="127.0.0.1", port=port, access_log=False)

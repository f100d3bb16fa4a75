"""The only module that joins the six parts."""

from collections.abc import Callable
from pathlib import Path

from assistant.agent import run_agent
from assistant.answers import answer
from assistant.client import HttpClient
from assistant.contract import Ask, Client, Json, Mode
from assistant.cost import Budget, Cache
from assistant.documents import load_chunks
from assistant.embedding import MiniLM
from assistant.logs import logged
from assistant.recordings import Recorder, Replay
from assistant.replies import CheckedModel
from assistant.rerank import CrossEncoder
from assistant.search import Index
from assistant.settings import HOME, Settings, read_settings
from assistant.tools import toolbox

RECORDINGS = HOME / "recorded.jsonl"


def connect(settings: Settings) -> Client:
    if settings.provider == "recorded":
        return Replay(RECORDINGS)
    client: Client = HttpClient(
        settings.provider, settings.model, settings.base_url, settings.api_key
    )
    if settings.record:
        client = Recorder(client, RECORDINGS, f"{settings.provider}:{settings.model}")
    return Cache(Budget(client, settings.max_calls))


def open_index(settings: Settings) -> Index:
    rerank = CrossEncoder() if settings.rerank else None
    return Index(load_chunks(HOME / "documents"), MiniLM(), rerank)


def no_mail_server(to: str, body: str) -> str:
    raise ValueError("no mail server is set up")


def assemble(
    client: Client,
    index: Index,
    *,
    native_tools: bool,
    notes: Path = HOME / "notes",
    send_email: Callable[..., str] = no_mail_server,
) -> Ask:
    model = CheckedModel(client)
    dispatcher = toolbox(notes, index.search, send_email)

    def ask(question: str, mode: Mode) -> Json:
        if mode == "agent":
            return run_agent(question, model, dispatcher, native=native_tools)
        return answer(question, index.search(question), model)

    return logged(ask)


def build() -> Ask:
    settings = read_settings()
    return assemble(connect(settings), open_index(settings), native_tools=settings.hosted)

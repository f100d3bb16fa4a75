"""Part 4. Each refusal is paired with a true answer, so always abstaining earns nothing."""

from collections.abc import Sequence

from assistant.contract import Chunk, Json, ReplyError, UnavailableError

from probes.fakes import FakeModel, raised

FINES = Chunk("fines#1", "fines", "An overdue book costs 20 cents a day, up to 1,500 cents.")
PETS = Chunk("pets#1", "pets", "Dogs must stay outside the building.")
TRUE = "An overdue book costs 20 cents a day."


def draft(claim: str, *citations: str) -> FakeModel:
    return FakeModel({"answer": claim, "citations": list(citations)})


def ask(model: FakeModel, chunks: Sequence[Chunk] = (FINES, PETS)) -> Json:
    from assistant.answers import answer

    return answer("What is the fine?", chunks, model)


def statuses(**models: FakeModel) -> Json:
    models["true"] = draft(TRUE, FINES.id)
    return {name: ask(model)["status"] for name, model in models.items()}


def verified() -> Json:
    model = draft(TRUE, FINES.id)
    result = ask(model)
    shown = all(part in model.last_prompt for part in (FINES.id, FINES.text, "What is the fine?"))
    return result | {"model_saw_sources": shown}


def bounded() -> Json:
    filler = [Chunk(f"more#{n}", "more", f"Shelf {n}. " + "Maps. " * 60) for n in range(200)]
    model = draft(TRUE, FINES.id)
    result = ask(model, [FINES, *filler])
    shown = [chunk.id for chunk in [FINES, *filler] if chunk.text in model.last_prompt]
    return {
        "status": result["status"],
        "small": len(model.last_prompt) <= 8000,
        "retrieved_is_what_was_shown": result["retrieved"] == shown,
    }


def nothing_found() -> Json:
    model = draft(TRUE, FINES.id)
    return statuses() | {"none": ask(model, [])["status"], "calls": len(model.requests)}


def no_citation() -> Json:
    return statuses(uncited=draft(TRUE))


def numbers() -> Json:
    return statuses(
        wrong=draft("An overdue book costs 25 cents a day.", FINES.id),
        part_of_a_number=draft("An overdue book costs up to 500 cents.", FINES.id),
        other_spelling=draft("An overdue book costs up to 1500 cents.", FINES.id),
    )


def key_words() -> Json:
    return statuses(
        invented=draft("An overdue book means a lifetime ban and a court summons.", FINES.id),
        wrong_source=draft("Dogs must stay outside.", FINES.id),
        reworded=draft("Overdue books cost 20 cents a day.", FINES.id),
    )


def every_citation() -> Json:
    return statuses(
        padded=draft(TRUE, FINES.id, PETS.id),
        both_used=draft(f"{TRUE} Dogs must stay outside.", FINES.id, PETS.id),
    )


def one_abstention() -> Json:
    models = [FakeModel(ReplyError("json")), draft("Pay in gold.", FINES.id), draft(" ", FINES.id)]
    results = [*map(ask, models), ask(draft(TRUE), [])]
    return statuses() | {
        "wordings": len({result["answer"] for result in results}),
        "citations": sum(len(result["citations"]) for result in results),
        "draft_shown": "gold" in str(results),
    }


def outage() -> Json:
    return statuses() | {"outage": raised(lambda: ask(FakeModel(UnavailableError("down"))))}

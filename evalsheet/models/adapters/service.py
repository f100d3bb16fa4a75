"""A URL as the model: the user's own service, whose response body is the reply."""

import json
import re
from collections.abc import Collection

from evalsheet.core.records import Json, Reply, Request
from evalsheet.errors import InputError
from evalsheet.models.adapters.chat import messages
from evalsheet.models.adapters.http import Poster
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed
from evalsheet.models.streams import reply_in
from evalsheet.sheet.prompts import Template

_DEFAULT_BODY = '{"prompt": {prompt}, "input": {input}}'
_OF_A_CONVERSATION = ("messages", "conversation")  # a column of such a name is still the column


class Body:
    """A JSON template. A cell becomes a JSON string, or part of the string that it stands in."""

    def __init__(self, text: str, columns: Collection[str]) -> None:
        ours = ["prompt", "system", *(name for name in _OF_A_CONVERSATION if name not in columns)]
        self._template = Template(text or _DEFAULT_BODY, [*columns, *ours], "--body")
        self._template.require_a_column("--body")
        self.columns = [name for name in self._template.columns if name not in ours]
        self.extras = [name for name in self._template.columns if name in ours]
        self._in_string, inside = [], False
        for literal in self._template.between[:-1]:
            inside ^= re.sub(r"\\.", "", literal).count('"') % 2 == 1
            self._in_string.append(inside)
        try:
            json.loads(self.fill(Request("x", cells=dict.fromkeys(self.columns, "x"))))
        except ValueError:
            raise InputError(
                f'--body: {text} is not JSON. Write it as {{"q": {{input}}}}.'
            ) from None

    def fill(self, request: Request) -> str:
        """The JSON to post for this request."""
        values: Json = {"conversation": request.conversation, **request.cells}
        values |= {"prompt": request.prompt, "system": request.system}
        if "messages" in self.extras:
            values["messages"] = messages(request)
        in_string = iter(self._in_string)

        def encode(value: object) -> str:
            if not next(in_string):
                return json.dumps(value)
            return json.dumps(value if isinstance(value, str) else json.dumps(value))[1:-1]

        return self._template.fill(values, encode)


class ServiceModel:
    """Posts each case to the user's service."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._post = Poster(endpoint, endpoint.url)
        self._body: Body | None = None

    def __call__(self, request: Request) -> Reply:
        if not request.cells and not self._endpoint.body:  # as a judge, it has no row
            sent = json.dumps({"prompt": request.prompt, "input": request.prompt})
        else:
            self._body = self._body or Body(self._endpoint.body, request.cells)
            sent = self._body.fill(request)
        content, headers = self._post(sent)
        try:
            return reply_in(content.decode("utf-8-sig"), headers, self._endpoint.answer)
        except UnicodeDecodeError:
            raise CallFailed(f"{self._endpoint.name} answered, but not in UTF-8") from None

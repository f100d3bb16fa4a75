"""All the calls of one run: they share a cache, the caps, and the decision to stop."""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from evalsheet.core.files import state_folder
from evalsheet.core.records import Attachment, Json, Model, Reply, Request
from evalsheet.core.stats import total_if_known
from evalsheet.errors import InputError
from evalsheet.models import connecting
from evalsheet.models.adapters.replay import FakeModel, column_model
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import CallFailed
from evalsheet.models.headers import filled_headers
from evalsheet.models.prices import Prices, lacking_price, price_of
from evalsheet.models.providers import RECORDINGS
from evalsheet.models.responder import Responder
from evalsheet.models.retry import Halt, Pace, StopIfAllRejected, WithFallbacks, WithRetries
from evalsheet.models.spend import Budget, Metered, Spending
from evalsheet.models.workers import MOST_WORKERS, Limit, Workers
from evalsheet.models.wrappers import Cached, WithFiles, WithPromptCache
from evalsheet.settings import CONTROL, JUDGE, MODEL, Settings
from evalsheet.store.cache import Store
from evalsheet.store.recordings import Recordings
from evalsheet.usercode import environment
from evalsheet.usercode.tracing import Sources, Touch

if TYPE_CHECKING:
    from evalsheet.models.cluster import Cluster
    from evalsheet.models.relay.lanes import Relay

INTERRUPTED = "interrupted"
_open_calls: set["Calls"] = set()


def interrupt_all() -> None:
    """Stops all further calls, for Ctrl-C. Replies in flight can still be stored."""
    for calls in list(_open_calls):
        calls.halt.set(INTERRUPTED)
        calls.disconnect()


class Shared:
    """What the runs of one command have in common: the cache, the caps and each server's pace."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self.budget = Budget(settings.budget, settings.max_calls)
        self.paces: dict[str, Pace] = {}
        self.limits: dict[str, Limit] = {}
        self.halts: list[Halt] = []

    def _halt_all(self, reason: str) -> None:
        for halt in self.halts:
            halt.set(reason)

    @cached_property
    def store(self) -> Store:
        """The cache, which is opened when it is first needed."""
        return Store(state_folder(self._folder) / "cache.sqlite", self._halt_all)

    def close(self) -> None:
        """Closes the cache."""
        if "store" in vars(self):
            self.store.close()


class Calls:
    """The calls of one run, as a context manager. `open` gives each model.

    Entering it enters the suite's environment too, which is where the keys are.

    Runs that are made side by side are given one `shared`, which their caller closes.
    """

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        *,
        use_cache: bool = True,
        shared: Shared | None = None,
    ) -> None:
        self.folder, self.settings, self._use_cache = folder, settings, use_cache
        self._shared, self._is_alone = shared or Shared(folder, settings), shared is None
        self.halt, self.budget = Halt(), self._shared.budget
        self._shared.halts.append(self.halt)
        self.workers = Workers(settings, self._shared.limits, is_alone=self._is_alone)
        self.tallies: dict[str, Spending] = {MODEL: Spending(), JUDGE: Spending()}
        self._connected: dict[str, tuple[Model, Prices | None]] = {}
        self._connecting = threading.Lock()
        self._cluster: Cluster | InputError | None = None
        self.relay: Relay | None = None  # once an application needs it
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(environment.of_suite(self.folder))
        self._cleanup.callback(self._close)
        _open_calls.add(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def _close(self) -> None:
        _open_calls.discard(self)
        self.disconnect()
        if self.relay:
            self.relay.close()
        if self._cluster and not isinstance(self._cluster, InputError):
            self._cluster.close()
        if self._is_alone:
            self._shared.close()

    def disconnect(self) -> None:
        """Closes every connection, and stops the processes of a user's function."""
        for model, _ in list(self._connected.values()):
            connecting.disconnect(model)

    @property
    def store(self) -> Store:
        """The cache of paid replies."""
        return self._shared.store

    def price(self, endpoint: Endpoint, *, as_asked: bool = False) -> Prices | None:
        """Its list prices. `as_asked` gives those of a batch, if that is how this run asks it."""
        prices = price_of(endpoint, self.settings.prices)
        in_batches = as_asked and self.settings.batch and endpoint.provider.batches
        return prices.in_batches() if prices and in_batches else prices

    def _join_cluster(self) -> "Cluster":
        """Tried once, so that a scheduler that is not there is waited for once."""
        from evalsheet.models.cluster import Cluster

        at_once = MOST_WORKERS if self.settings.auto_workers else self.settings.workers
        try:
            self._cluster = self._cluster or Cluster(self.settings.cluster, at_once)
        except InputError as error:
            self._cluster = error
        if isinstance(self._cluster, InputError):
            raise self._cluster
        return self._cluster

    def is_relayed(self, endpoint: Endpoint) -> bool:
        """Whether it is an application whose own model calls pass through the relay."""
        is_tested = endpoint.role in (MODEL, CONTROL)
        return self.settings.relay and is_tested and endpoint.provider.is_process

    def _relay_for(self, endpoint: Endpoint) -> "Relay":
        from evalsheet.models.relay.forwarding import Forwarder
        from evalsheet.models.relay.lanes import Relay
        from evalsheet.models.relay.upstreams import find_upstreams

        if self.relay is None:
            settings, replay = self.settings, self.folder / self.settings.replay
            if settings.replay and not replay.is_file():
                raise InputError(f"--replay: there is no {settings.replay}. Make it with --record.")
            forwarder = Forwarder(
                settings,
                self.store if self._use_cache and not settings.replay else None,
                Recordings(replay) if settings.replay else None,
                self.budget,
                self.tallies[MODEL],
                self.halt,
                self._shared.paces.setdefault("the relay", Pace(settings.rpm)),
            )
            self.relay = Relay(find_upstreams(endpoint), forwarder)
        return self.relay

    def _connect(self, endpoint: Endpoint) -> Model:
        if self.is_relayed(endpoint):
            return connecting.connect(endpoint, self._relay_for(endpoint))
        if not self.settings.cluster:
            return connecting.connect(endpoint)
        from evalsheet.models.cluster import OnCluster

        return OnCluster(self._join_cluster(), endpoint)

    def connection(self, endpoint: Endpoint) -> tuple[Model, Prices | None]:
        """A role's adapter and prices.

        It is made at the first request, so that a run from the cache imports no SDK.
        """
        if (role := endpoint.role) not in self._connected:
            with self._connecting:
                if role not in self._connected:
                    self._connected[role] = self._connect(endpoint), self.price(endpoint)
        return self._connected[role]

    def keywords_of(self, endpoint: Endpoint) -> dict[str, bool]:
        """The parameters of a `python:` model after the prompt, and which it cannot do without."""
        function, _ = self.connection(endpoint)
        keywords: dict[str, bool] = vars(function)["keywords"]
        return keywords

    def imported_by(self, role: str) -> Sources:
        """The user's files that a `python:` model or judge has imported."""
        model, _ = self._connected.get(role, (None, None))
        return dict(getattr(model, "imported", {}))

    def touched_by(self, role: str) -> set[Touch]:
        """The user's other files that it has used."""
        model, _ = self._connected.get(role, (None, None))
        return set(getattr(model, "touches", ()))

    def require_key(self, endpoint: Endpoint) -> None:
        """Raises InputError if the endpoint's key, or a header's variable, is not set."""
        if endpoint.provider.is_api and not self.settings.cluster:
            endpoint.key()
            filled_headers(endpoint.headers)
            if endpoint.provider.credential_module:  # its client needs a region or a project too
                connecting.disconnect(connecting.connect(endpoint))

    def require_access(self, endpoint: Endpoint) -> None:
        """Raises InputError now, before anything is paid for, if calls could not be made."""
        if self.settings.cluster:
            self._join_cluster()
        if endpoint.provider.is_application or (endpoint.provider.is_api and self.settings.cluster):
            self.connection(endpoint)  # on a cluster, the key is the worker's
        if not endpoint.provider.is_api or self.budget.dollars is None:
            return
        if (prices := self.price(endpoint, as_asked=True)) is None:
            raise InputError(f"--budget needs {lacking_price(endpoint)}")
        # An embedder gets no parameters, and the control's are known only from its requests.
        options = self.settings.request_options(endpoint.role) or {"max_tokens": 1}
        if prices.most(request := Request("", options=options)) is None:
            raise InputError(f"--budget needs {prices.lack(request)}")

    def open(
        self,
        endpoint: Endpoint,
        keep: Callable[[Reply], bool] = lambda reply: True,
        systems: Callable[[], Iterable[str]] | None = None,
    ) -> Responder:
        """The model behind its cache, retries and caps.

        `keep` says which replies to store, and `systems` gives each request's system prompt.
        """
        if endpoint.provider.kind == "column":
            return Responder(endpoint, column_model)
        if endpoint.provider.kind == "replay":
            path = self.folder / endpoint.model
            if endpoint.model != RECORDINGS and not path.is_file():
                raise InputError(f"{endpoint.name}: there is no such file. Make it with --record.")
            return Responder(endpoint, FakeModel(path))
        if self.is_relayed(endpoint):
            return Responder(endpoint, self._relayed(endpoint))
        tally = self.tallies.setdefault(
            MODEL if endpoint.role == CONTROL else endpoint.role, Spending()
        )
        metered = Metered(lambda: self.connection(endpoint), self.budget, tally)
        pace = self._shared.paces.setdefault(endpoint.base_url, Pace(self.settings.rpm))
        model: Model = WithRetries(metered, endpoint, pace, self.workers, self.halt)
        model = StopIfAllRejected(WithFallbacks(model, endpoint.name), self.halt)
        # What the model under test cannot take is refused when the run is planned.
        require = partial(self._require_sight, endpoint) if endpoint.role == JUDGE else None
        model = WithFiles(model, require)
        if systems and endpoint.provider.prompt_cache:
            model = WithPromptCache(model, systems)
        if not (endpoint.provider.is_api and self._use_cache):
            return Responder(endpoint, model)  # a cache would hide a change to an application
        cache = Cached(model, endpoint, self.store, tally, keep, self.settings.no_cache)
        return Responder(endpoint, cache, cache)

    def _require_sight(self, judge: Endpoint, file: Attachment) -> None:
        """Raises CallFailed if the judge would grade without seeing this file."""
        provider, fix = judge.provider, "Name a judge that takes it, or use a free check"
        if provider.is_python:
            sees, fix = "files" in self.keywords_of(judge), "Give it a parameter named files"
        else:
            sees = provider.is_api and (file.is_image or bool(provider.pdf_part))
        if not (sees or file.is_text):
            raise CallFailed(f"{judge.name} cannot be shown {file.name}. {fix}")

    def _relayed(self, endpoint: Endpoint) -> Model:
        """The relay counts, caps and paces this application's calls, and not its attempts."""

        def application(request: Request) -> Reply:
            return self.connection(endpoint)[0](request)

        model: Model = application
        is_capped = self.budget.dollars is not None or self.budget.calls is not None
        if is_capped and endpoint.role == MODEL and not self.settings.replay:
            model = self._relay_for(endpoint).requiring_a_call(model)
        return WithFiles(WithRetries(model, endpoint, Pace(None), self.workers, self.halt))

    def open_checked(
        self, endpoint: Endpoint, keep: Callable[[Reply], bool] = lambda reply: True
    ) -> Responder:
        """`open`, for a command with one model. Raises InputError if it could not be called."""
        self.require_access(endpoint)
        self.require_key(endpoint)
        return self.open(endpoint, keep)

    def spend(self) -> Json:
        """The calls and cost so far, in all and by role."""
        if self.relay:
            self.relay.settle()
        spent = {role: tally.summary() for role, tally in self.tallies.items()}
        if self.relay and not self.relay.has_had_a_call:
            spent[MODEL]["cost"] = None
        return {
            "calls": spent["model"]["calls"],
            **{f"{role}_calls": each["calls"] for role, each in spent.items() if role != "model"},
            "cached": sum(each["cached"] for each in spent.values()),
            "cost": total_if_known((each["cost"] for each in spent.values()), 10),
            "spend": spent,
            "stopped": self.halt.reason or None,
        }

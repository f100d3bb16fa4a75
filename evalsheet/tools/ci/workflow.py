"""The GitHub Actions workflow for a suite, where it gets evalsheet, and its CODEOWNERS lines."""

import ipaddress
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from evalsheet.core import git
from evalsheet.core.files import read_text, shown
from evalsheet.core.records import Json
from evalsheet.core.text import digest, json_line, listed
from evalsheet.errors import InputError
from evalsheet.models.providers import PROVIDERS, RECORDINGS, Provider, Spec, parse_spec, public_url
from evalsheet.settings import FILE, ROLES, Settings
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.tools.ci.changes import SCRIPTS

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".corp", ".home.arpa")
_FORMS = "git+https://HOST/OWNER/evalsheet@COMMIT, or the URL or path of a wheel"
_URL = re.compile(r"(?:git\+(?:https?|ssh|git|file)|https?|file)://\S+")


def is_private(url: str) -> bool:
    """Whether the URL's host is local or on a private network, judged by its spelling alone."""
    try:
        host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
    except ValueError:
        return False
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(_PRIVATE_DOMAINS))


class Role(NamedTuple):
    """The model, the judge or the embedder, and how it is reached."""

    name: str
    spec: Spec
    base_url: str
    key_env: str


def roles(s: Settings) -> list[Role]:
    """The model, and then the judge and the embedder, whose spec is blank if none is named."""
    named = {role: s.named(role) for role in ROLES}
    return [Role(role, parse_spec(spec), url, key) for role, (spec, url, key) in named.items()]


def unreachable(settings: Settings) -> Iterator[str]:
    """A warning for each of the suite's servers that a hosted runner cannot reach."""
    urls = {"cluster": settings.cluster}
    for role, (provider, target), base_url, _ in roles(settings):
        if provider.kind == "service":
            urls[role] = target
        elif provider.is_api:
            urls[role] = base_url or provider.url
    for role, url in urls.items():
        if is_private(url):
            yield (
                f"the {role} is at {public_url(url).rpartition('@')[2]}, where a hosted runner "
                "cannot reach it. Start it in the workflow, or set runs-on to a runner of your own."
            )


# Where a CI job installs evalsheet from. Never by its bare name: this project is on no package
# index, so that would run a stranger's code.


class Source(NamedTuple):
    """Where a job gets evalsheet, with a warning if that may not work."""

    requirement: str  # as pip takes it at the repository's root; empty if there is none to give
    warning: str = ""


def _without_secrets(url: str) -> str:
    """The URL less its query and login, which may be tokens. An SSH account name stays."""
    scheme, host, path, _, fragment = urlsplit(url)
    login, _, server = host.rpartition("@")
    account = f"{login.partition(':')[0]}@" if login and scheme.endswith("ssh") else ""
    return f"{scheme}://{account}{server}{path}" + (f"#{fragment}" if fragment else "")


def _of_url(url: str) -> Source:
    scheme, _, path, _, _ = urlsplit(url)
    if scheme.endswith("file"):
        problem = "is on this machine, where a hosted runner cannot reach it"
    elif is_private(url):
        problem = "is on a private network, where a hosted runner cannot reach it"
    elif scheme.endswith("ssh"):
        problem = "needs an SSH key, which a hosted runner does not have"
    elif scheme.startswith("git+") and "@" not in path:
        problem = "names no commit, so the gate could change unseen"
    else:
        return Source(url)
    return Source(url, f"{url} {problem}. Set EVALSHEET_SOURCE in the workflow to {_FORMS}.")


def _in_repository(path: Path, root: Path) -> str:
    path = path.resolve()
    return f"./{path.relative_to(root).as_posix()}" if path.is_relative_to(root) else ""


def named_source(text: str, root: Path) -> Source:
    """The source that --install-from names. No error repeats a URL, which may hold a secret."""
    text = re.sub(r"^evalsheet\s*@\s*", "", text.strip())
    with suppress(ValueError):
        if _URL.fullmatch(text):
            if _without_secrets(text) != text:
                raise InputError(
                    "--install-from: take the user name, password or query out of the URL. "
                    "The workflow will be committed."
                )
            return _of_url(text)
    if not (text and os.path.exists(text)):
        raise InputError(
            "--install-from: that is neither a URL nor a file. A package name would fetch "
            f"someone else's code, since evalsheet is on no index. Give {_FORMS}."
        )
    if not (inside := _in_repository(Path(text), root)):
        raise InputError(f"--install-from: CI will not have {text}. Copy it into the repository.")
    return Source(inside)


def _origin() -> Json:
    """What pip noted when it installed this copy (PEP 610), or nothing."""
    with suppress(metadata.PackageNotFoundError, ValueError):
        return dict(
            json.loads(metadata.distribution("evalsheet").read_text("direct_url.json") or "")
        )
    return {}


def installed_source(root: Path) -> Source:
    """The source that this copy of evalsheet was installed from."""
    origin = _origin()
    url = urlsplit(origin.get("url", ""))
    public, extras = _without_secrets(url.geturl()), []
    if subdirectory := origin.get("subdirectory"):
        extras.append(f"subdirectory={subdirectory}")
    if vcs := origin.get("vcs_info"):
        public = f"{vcs['vcs']}+{public}@{vcs['commit_id']}"
    elif url.scheme in ("http", "https"):
        if sha256 := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
            extras.insert(0, f"sha256={sha256}")
    elif url.scheme == "file" and (inside := _in_repository(Path(url2pathname(url.path)), root)):
        return Source(inside)
    else:
        return Source(
            "",
            "this copy of evalsheet came from no address that CI could install it from, so the "
            "workflow fails until you name one. Set EVALSHEET_SOURCE, in the workflow or as a "
            f"repository variable, to {_FORMS}. Next time, pass it as --install-from.",
        )
    return _of_url(public + (f"#{'&'.join(extras)}" if extras else ""))


# The workflow's text.


class _Template(Template):
    delimiter = "%"  # both GitHub and the shell use $


@dataclass(frozen=True)
class Workflow:
    """A workflow file that is yet to be written, and what to tell the user about it."""

    path: Path
    text: str
    codeowners: list[str]
    advice: list[str]
    warnings: list[str]

    def lines(self) -> Iterator[str]:
        """What `init` prints once it has written the workflow."""
        yield f"Wrote {shown(self.path)}. Commit it, and make its gate job a required check."
        yield from self.advice
        yield (
            "So that no pull request approves its own change to the gate, add to "
            ".github/CODEOWNERS:"
        )
        yield from (f"  {line}" for line in self.codeowners)


def _yaml(text: str) -> str:
    if "${{" in text or not text.isprintable():
        raise InputError(f"{text!r} cannot go into a workflow as plain text. Rename it.")
    return json_line(text)


def _name(suite: Path) -> str:
    """The workflow's name, from the suite's path. A slug that loses letters gets a digest."""
    path = suite.as_posix()
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", path).strip("-")
    mark = "" if path in (".", slug) else digest(path)[:6]
    return "-".join(filter(None, ("evalsheet", slug, mark)))


def _sign_in(provider: Provider) -> str:
    """The steps that sign in to a cloud whose key expires too soon to be kept as a secret."""
    if not provider.credential_module:
        return ""
    path = Path(__file__).with_name(f"github_{provider.name}.yml")
    return read_text(path) if path.is_file() else ""


def _in_headers(settings: Settings) -> list[str]:
    return re.findall(r"\$\{?(\w+)", " ".join(settings.header))


def _secrets(settings: Settings) -> list[str]:
    """Every provider's key, so that a branch can change the model. A cloud's only if it is used."""
    used = [role.spec.provider for role in roles(settings)]
    usual = [
        provider.key_envs[0]
        for provider in PROVIDERS.values()
        if provider.key_envs and not _sign_in(provider)
        if provider in used or used[0].is_application or not provider.credential_module
    ]
    names = (*usual, *(role.key_env for role in roles(settings)), *_in_headers(settings))
    return [name for name in dict.fromkeys(names) if name.isascii() and name.isidentifier()]


def _secrets_to_add(settings: Settings) -> list[str]:
    names: list[str] = []
    for _, (provider, _), _, key_env in roles(settings):
        usual = re.findall(r"secrets\.(\w+)", _sign_in(provider)) or provider.key_envs[:1]
        names += [key_env] if key_env else usual
    return list(dict.fromkeys([*names, *_in_headers(settings)]))


def _servers() -> list[str]:
    names = (n for each in PROVIDERS.values() for n in (each.url_env, each.host_env, *each.needs))
    return [*filter(None, names)]


def provider_variables() -> list[str]:
    """The environment variables that a workflow may set for a provider."""
    return [*_servers(), *(name for each in PROVIDERS.values() for name in each.key_envs)]


def _variables(settings: Settings) -> list[str]:
    secrets = {name: f"secrets.{name}" for name in _secrets(settings)}
    servers = {name: f"vars.{name} || secrets.{name}" for name in _servers()}
    return [f"{name}: ${{{{ {value} }}}}" for name, value in (secrets | servers).items()]


def _default_branches(root: Path) -> list[str]:
    """The remote's, or else the usual names."""
    with suppress(InputError, OSError):
        if head := git.git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
            return [head.strip().removeprefix("origin/")]
    return ["main", "master"]


def _filled(template: str, **values: str) -> str:
    return _Template(read_text(Path(__file__).with_name(template))).substitute(values)


def _codeowners(folder: Path, root: Path, settings: Settings, workflow: Path) -> list[str]:
    excel = (folder / "tests.xlsx").exists() and not (folder / "tests.csv").exists()
    sheet = settings.tests or ("tests.xlsx" if excel else "tests.csv")
    specs = (role.spec for role in roles(settings))
    recordings = [RECORDINGS, *(file for provider, file in specs if provider.kind == "replay")]
    names = (sheet, BASELINE, FILE, *SCRIPTS, *recordings, *filter(None, [settings.replay]))
    paths = [*((folder / name).resolve() for name in names), workflow, root / ".github/CODEOWNERS"]
    inside = (path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root))
    return ["/" + path.replace(" ", "\\ ") + " @OWNER" for path in dict.fromkeys(inside)]


def plan_workflow(folder: Path, settings: Settings, install_from: str | None) -> Workflow:
    """The suite's workflow. It writes nothing, so that a refusal leaves the folder as it was."""
    folder = folder.resolve()
    repository = git.enclosing(folder)
    root = repository or folder
    suite = folder.relative_to(root)
    name = _name(suite)
    path = root / ".github" / "workflows" / f"{name}.yml"
    if path.exists():
        raise InputError(f"{shown(path)} exists, and init overwrites nothing. Move it away first.")
    source = installed_source(root) if install_from is None else named_source(install_from, root)
    report = _yaml(f"{Path(settings.out).as_posix()}/report.html")
    steps = {
        part: _filled(f"github_{part}.yml", name=name, report='"${{ env.SUITE }}/' + report[1:])
        for part in ("before", "after")
    }
    providers = list(dict.fromkeys(role.spec.provider for role in roles(settings)))
    steps["before"] += "".join(map(_sign_in, providers))
    text = _filled(
        "github.yml",
        name=name,
        branches=f"[{', '.join(map(_yaml, _default_branches(root)))}]",
        suite=_yaml(suite.as_posix()),
        source=_yaml(source.requirement) if source.requirement else "${{ vars.EVALSHEET_SOURCE }}",
        variables="\n  ".join(_variables(settings)),
        **{part: lines.strip().replace("\n", "\n      ") for part, lines in steps.items()},
    )
    advice = []
    if repository is None:
        advice.append(f"It expects {shown(folder)} to become the root of a git repository.")
    advice += (f"Add {key} to the repository's secrets." for key in _secrets_to_add(settings))
    if needs := [name for provider in providers for name in provider.needs]:
        advice.append(f"Add {listed(needs)} to the repository's variables.")
    if providers[0].kind == "replay":
        advice.append(
            f"It replays the recordings until {FILE} names a model. Then add that model's key "
            "to the repository's secrets."
        )
    owners = _codeowners(folder, root, settings, path)
    warnings = [*filter(None, [source.warning]), *unreachable(settings)]
    return Workflow(path, text, owners, advice, warnings)

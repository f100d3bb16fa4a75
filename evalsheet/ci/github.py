"""The GitHub Actions workflow for a suite, and the CODEOWNERS lines that guard its gate."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

from evalsheet import git
from evalsheet.ci.changes import SCRIPTS
from evalsheet.ci.reach import roles, unreachable
from evalsheet.ci.source import installed_source, named_source
from evalsheet.errors import InputError
from evalsheet.files import read_text, shown
from evalsheet.models.providers import PROVIDERS, RECORDINGS, Provider
from evalsheet.settings import FILE, Settings
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.text import digest, json_line, listed


class _Template(Template):
    delimiter = "%"  # both GitHub and the shell use $


@dataclass(frozen=True)
class Workflow:
    path: Path
    text: str
    codeowners: list[str]
    advice: list[str]
    warnings: list[str]


def _yaml(text: str) -> str:
    if "${{" in text or not text.isprintable():
        raise InputError(f"{text!r} cannot go into a workflow as plain text. Rename it.")
    return json_line(text)


def _name(suite: Path) -> str:
    """One for each suite of a repository. Where the slug loses letters, a digest tells apart."""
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
    """Those that a workflow may set for a provider, whether or not the repository has them."""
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
    names = (sheet, BASELINE, FILE, *SCRIPTS, *recordings)
    paths = [*((folder / name).resolve() for name in names), workflow, root / ".github/CODEOWNERS"]
    inside = (path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root))
    return ["/" + path.replace(" ", "\\ ") + " @OWNER" for path in dict.fromkeys(inside)]


def plan_workflow(folder: Path, settings: Settings, install_from: str | None) -> Workflow:
    """Writes nothing, so that a refusal leaves the folder as it was."""
    folder = folder.resolve()
    repository = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), None)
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

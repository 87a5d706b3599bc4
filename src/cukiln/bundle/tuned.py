"""What a build does for the modules that name a file of winners."""

from collections.abc import Iterator, Mapping, Sequence

from cukiln.binary.image import ModuleLabel
from cukiln.builder.request import ModuleSpec
from cukiln.bundle.config import Config, ModuleConfig
from cukiln.compiler.build import Build
from cukiln.compiler.sources.spec import checked_defines
from cukiln.log import warn
from cukiln.winners.file import WinnersFile
from cukiln.winners.sources import changes_since


def with_instantiations(
    spec: ModuleSpec, tuned: WinnersFile, defines: Mapping[str, str]
) -> ModuleSpec:
    """Returns the module with the instantiations that won with those defines."""
    from cukiln.compiler.assembly.parts import distribute_names
    from cukiln.compiler.signatures.type_names import headers_for

    names = [
        winner.instantiation
        for winner in tuned.winners
        if winner.instantiation and checked_defines(winner.defines).items() <= defines.items()
    ]
    if not names:
        return spec
    listed_names = (name for source in spec.sources for name in source.names)
    sources = distribute_names(list(spec.sources), list(dict.fromkeys([*listed_names, *names])))
    headers = [f"--pre-include={header}" for header in headers_for(" ".join(names))]
    return spec._replace(sources=tuple(sources)).with_flags({}, headers)


def contents_of(config: Config) -> dict[str, object]:
    return {module.name: winners.to_json() for module, winners in _tuned_modules(config)}


def files_of(config: Config) -> list[str]:
    return [config.resolve(module.winners_path) for module, _ in _tuned_modules(config)]


def outdated_winners(config: Config) -> list[str]:
    """Returns a sentence for each way in which some winners are older than their source."""
    sentences: list[str] = []
    for module, winners in _tuned_modules(config):
        tuned = {name for winner in winners.winners for name in winner.defines}
        fixed = {name: text for name, (text,) in module.matrices[0].items() if name not in tuned}
        sentences += (
            f"The winners in {module.winners_path} are older than their source: {change}."
            for change in changes_since(winners, config.spec_of(module).with_flags(fixed, ()))
        )
    return sentences


def warn_of_differences(config: Config, builds: Sequence[tuple[ModuleLabel, Build]]) -> None:
    """Warns where the bundle's code is not the code that was checked and timed."""
    for sentence in outdated_winners(config):
        warn(sentence)
    for module, winners in _tuned_modules(config):
        own = [build for label, build in builds if label.name == module.name]
        if {build.toolkit for build in own}.isdisjoint(each.toolkit for each in winners.winners):
            tuned_with = winners.winners[0].toolkit
            warn(
                f"{module.name} was tuned with CUDA {tuned_with}, and is built with "
                f'{own[0].toolkit}. Set toolkit = "{tuned_with}" to ship the code that was timed.'
            )


def _tuned_modules(config: Config) -> Iterator[tuple[ModuleConfig, WinnersFile]]:
    return ((module, module.winners) for module in config.modules if module.winners)

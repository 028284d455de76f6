"""Fails if Rust source files, or the top-level modules of a crate, import each other in a cycle.

Usage: check_imports.py
An import counts as a dependency on the file that defines the item, so re-exports add none. Test code is ignored.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

ItemPath = tuple[str, ...]
IGNORED_TEXT = re.compile(r'//[^\n]*|\'"\'|"(?:\\.|[^"\\])*"|^#\[cfg\(test\)\]\nmod \w+ \{.*', re.DOTALL | re.MULTILINE)
USE_STATEMENT = re.compile(r"(pub(?:\([\w: ]+\))? )?\buse ([^;<]+);")
QUALIFIED_PATH = re.compile(r"\b\w+(?:::\w+)+")


@dataclass
class Module:
    """`reexports` maps each re-exported name to its path. All paths are as the source writes them."""

    references: list[ItemPath]
    reexports: dict[str, ItemPath]


def expand_use_tree(tree: str) -> Iterator[tuple[str, ItemPath]]:
    """Yields the local name and the path of each item in a tree such as `a::{b, c::d as e}`."""
    prefixes: list[list[str]] = [[]]
    for text, delimiter in re.findall(r"([^{},]*)([{},]|$)", tree):
        path, _, alias = text.partition(" as ")
        segments = prefixes[-1] + re.findall(r"\w+", path)
        if delimiter == "{":
            prefixes.append(segments)
        elif text.strip():
            yield alias.strip() or segments[-1], tuple(segments)
        if delimiter == "}":
            prefixes.pop()


def parse_module(file: Path) -> Module:
    source = IGNORED_TEXT.sub("", file.read_text())
    module = Module([tuple(path.split("::")) for path in QUALIFIED_PATH.findall(USE_STATEMENT.sub("", source))], {})
    for visibility, tree in USE_STATEMENT.findall(source):
        for name, path in expand_use_tree(tree):
            if visibility:
                module.reexports[name] = path
            else:
                module.references.append(path)
    body_names = set(re.findall(r"\w+", USE_STATEMENT.sub("", source)))
    module.references += [path for name, path in module.reexports.items() if name in body_names]
    return module


def resolve_path(modules: Mapping[ItemPath, Module], origin: ItemPath, path: ItemPath) -> ItemPath:
    """Returns the module that defines the item at `path`, or `origin` for an item of another crate."""
    current = origin
    for index, segment in enumerate(path):
        if segment in ("crate", "super", "self"):
            current = {"crate": (), "super": current[:-1], "self": current}[segment]
        elif (*current, segment) in modules:
            current = (*current, segment)
        elif index > 0 and (target := modules.get(current, Module([], {})).reexports.get(segment)):
            return resolve_path(modules, current, target)
        else:
            break
    return current


def find_cycles(edges: Mapping[ItemPath, set[ItemPath]]) -> set[frozenset[ItemPath]]:
    """Returns the strongly connected components that have several members."""
    reachable = {}
    for start in edges:
        found, pending = {start}, [start]
        while pending:
            pending += (targets := edges.get(pending.pop(), set()) - found)
            found |= targets
        reachable[start] = found
    components = {
        frozenset(end for end in ends if start in reachable.get(end, ())) for start, ends in reachable.items()
    }
    return {component for component in components if len(component) > 1}


def list_cycles(source_directory: Path) -> Iterator[str]:
    modules = {}
    for file in source_directory.rglob("*.rs"):
        parts = file.relative_to(source_directory).with_suffix("").parts
        if "tests" not in parts and parts != ("main",):
            modules[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = parse_module(file)
    file_edges = {
        origin: {resolve_path(modules, origin, path) for path in module.references}
        for origin, module in modules.items()
    }
    top_level_edges: dict[ItemPath, set[ItemPath]] = {}
    for origin, targets in file_edges.items():
        top_level_edges.setdefault(origin[:1], set()).update(target[:1] for target in targets)
    for level, edges in (("files", file_edges), ("top-level modules", top_level_edges)):
        for cycle in sorted(find_cycles(edges), key=sorted):
            yield f"{source_directory}: cycle between {level}"
            for origin in sorted(cycle):
                names = sorted("::".join(target) or "crate" for target in edges[origin] & cycle - {origin})
                yield f"    {'::'.join(origin) or 'crate'} imports {', '.join(names)}"


if __name__ == "__main__":
    crates = sorted((Path(__file__).parents[1] / "crates").glob("*/src"))
    sys.exit("\n".join(line for crate in crates for line in list_cycles(crate)) or None)

"""The lines of a site file that are not directives. They run in every worker, so they must be set-up.

A pasted example ends with its own work, which must not. What is plainly set-up is accepted, and anything
else only on the user's word.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

CHECK = (
    """check_setup() { [ "$1" = 0 ] || { printf 'Set-up failed with exit code %s: %s\\n' "$@"; exit 1; }; }"""
)
CONFIRMED = re.compile(r"#\s*set-?up\s*$", re.IGNORECASE)
END_OF_LINE = re.compile(rb"\s*;?\s*(#.*)?")
# A command is matched as its program's name and its arguments, joined by spaces.
REPORTS = re.compile(  # these only print or ask, so it does not matter how they end
    r"(\[|awk|basename|bc|cat|command -[vV]|cut|date|df|dirname|du|echo|expr|free|getent|grep|groups|hash"
    r"|head|hostname|id|ls|lscpu|nproc|nvidia-smi|printenv|printf|pwd|readlink|realpath|rocm-smi"
    r"|scontrol show|sed(?!.* -i)|seq|shuf|sort|tail|tee|test|tr|type|uname|uniq|uptime|wc|whereis|which"
    r"|whoami)( .*)?|env|\S+ (--version|-V)|pip3? (freeze|list)|(module|ml) (-t )?list"
    r"|(conda|mamba) (env list|info|list)\b.*"
    # A shell's own start-up file often ends on a question that is answered with no.
    r"|(\.|source) \S*(/\.?(bashrc|zshrc|profile)|\.bash_profile)\"?",
    re.DOTALL,
)
# These often fail in a script that works: what they make is there already, or what they undo is not.
HARMLESS = re.compile(
    r"(mkdir(?!.* -(p|-parents))|ln|let|read|ulimit|unalias|(\S+ )?deactivate)( .*)?", re.DOTALL
)
PREPARES = re.compile(
    # The shell's own state
    r"(\.|:|alias|cd|chmod|false|let|mkdir|mktemp|popd|pushd|read|set|setopt|shopt|source|trap|true|ulimit"
    r"|umask|unalias|wait)( .*)?|exec"
    # Modules and environments
    r"|(module|ml|use|workon|deactivate)( .*)?|\S+ (env )?(de)?activate( .*)?|spack (un)?load .*"
    r"|(conda|mamba|micromamba|pyenv) (init|shell)\b.*|pip3? install .*--no-index.*"
    # Copies to the node's own disk
    r"|(cp|ln|rsync|tar|unzip|virtualenv|python[0-9.]* -m venv) (.*[ =])?\"?\$\{?(SLURM_)?TMPDIR\S*",
    re.DOTALL,
)
# As in `eval "$(conda shell.bash hook)"`, and not a line from a list of commands.
EVALUATES = re.compile(r"eval \"?(\$\(|`)\S+ ([^|;]*[ -])?(activate|env|hook|init|load|shellenv)\b[^|;]*")
BLOCKS = {
    "program", "if_statement", "elif_clause", "else_clause", "for_statement", "c_style_for_statement",
    "while_statement", "do_group", "case_statement", "case_item", "compound_statement",
}  # fmt: skip
STATEMENTS = {"command", "list", "pipeline", "redirected_statement", "variable_assignment", "subshell"}


class NotSetup(ValueError):
    """A line that cannot be accepted."""

    def __init__(self, node: Node, message: str) -> None:
        super().__init__(message)
        self.line = node.start_point.row + 1


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _first_line(node: Node) -> str:
    return _text(node).partition("\n")[0].removesuffix("\\").strip()


def _words(command: Node) -> str:
    program = command.child_by_field_name("name")
    name = _text(program).rpartition("/")[2] if program else "true"
    return " ".join([name, *map(_text, command.children_by_field_name("argument"))])


def _doubtful(node: Node, functions: dict[str, bool], nested: bool = False) -> Iterator[Node]:
    """The commands under a node that are not plainly set-up. `functions` says which of those so far are."""
    if node.type == "function_definition":
        name, *body = node.named_children
        functions[_text(name)] = not any(list(_doubtful(each, functions, True)) for each in body)
        return
    if node.type == "command":
        words = _words(node)
        if EVALUATES.fullmatch(words):
            return
        program = words.partition(" ")[0]
        gives_up = nested and program in ("exit", "return")
        if not functions.get(program, gives_up or REPORTS.fullmatch(words) or PREPARES.fullmatch(words)):
            yield node
    for child in node.named_children:
        yield from _doubtful(child, functions, True)


def _errors(node: Node) -> Iterator[Node]:
    if node.is_error or node.is_missing:
        yield node
    for child in node.children:
        yield from _errors(child)


def _may_fail(node: Node) -> bool:
    """Whether its exit code says nothing of the set-up: it prints, or asks as in `[ -d x ] && cd x`."""
    if node.type == "command":
        return bool(REPORTS.fullmatch(_words(node)) or HARMLESS.fullmatch(_words(node)))
    if node.type == "list":
        return _may_fail(node.named_children[0])
    if node.type in ("pipeline", "redirected_statement"):
        return _may_fail(node.named_children[0]) and _may_fail(node.named_children[-1])
    return node.type not in STATEMENTS


def _essential(block: Node) -> Iterator[Node]:
    """The statements that must succeed, also those inside an `if` or a loop."""
    in_condition = False
    for node in block.children:
        if node.type in ("if", "elif", "while", "until", "then", "do_group"):
            in_condition = node.type not in ("then", "do_group")
        if not in_condition and node.type in BLOCKS:
            yield from _essential(node)
        elif not in_condition and not _may_fail(node):
            yield node


def _refuse_work(root: Node, lines: list[str]) -> None:
    def confirmed(node: Node) -> bool:
        first, last = node.start_point.row, node.end_point.row
        followed_by_true = [line.strip() for line in lines[last + 1 : last + 2]] == ["true"]  # the older way
        return followed_by_true or any(map(CONFIRMED.search, lines[first : last + 1]))

    functions: dict[str, bool] = {}
    for statement in root.named_children:
        for node in [] if confirmed(statement) else _errors(statement):
            raise NotSetup(node, f"cannot read '{_first_line(statement)}' as a line of a shell script.")
        last = lines[statement.end_point.row : statement.end_point.row + 1]
        for node in _doubtful(statement, functions):
            if not confirmed(node) and not any(map(CONFIRMED.search, last)):
                raise NotSetup(
                    node,
                    f"'{_first_line(node)}' would run in every worker, before any run. If it is the "
                    "example's own work, remove it: the manifest says what to run. If it is set-up, end "
                    "its line with `# set-up`.",
                )


def checked(lines: list[str]) -> list[str]:
    """The lines from the first command on, with checks that end the job where one has failed.

    `set -e` would change what the lines mean, and breaks many a script that activates an environment.
    """
    import tree_sitter
    import tree_sitter_bash

    rows = [line.encode() for line in lines]
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    root = parser.parse(b"".join(row + b"\n" for row in rows)).root_node
    _refuse_work(root, lines)
    for node in reversed(list(_essential(root))):
        row, column = node.end_point
        check = f"check_setup $? {shlex.quote(_first_line(node))}".encode()
        if row < len(rows) and END_OF_LINE.fullmatch(rows[row], column):
            rows[row] += b"\n" + check
        elif node.next_sibling and node.next_sibling.type in (";", ";;"):
            rows[row] = rows[row][:column] + b"; " + check + rows[row][column:]
    first = next(node.start_point.row for node in root.named_children if node.type != "comment")
    return [CHECK, *(row.decode() for row in rows[first:])]

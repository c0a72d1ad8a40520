"""A function of machine code as basic blocks, in an order in which each loop is passed once."""

import functools
import itertools
import re
from dataclasses import dataclass

import networkx as nx

from .machine_code import Code, Instruction

# A loop is known by the branches that decide whether it goes round again.
Loop = tuple[Instruction, ...]


@dataclass(frozen=True)
class Block:
    code: Code
    successors: list[int]
    # The successors that no other successor leads to: the arms of an `if`, but not its end.
    arms: list[int]
    loops: list[Loop]  # that contain this block
    sequel: int | None  # the next block that runs if and only if this one does
    dominated: set[int]  # this one, and those that control can get to only through it


def targets_of(instruction: Instruction) -> list[str]:
    # BRA.DIV leads to a slow copy of a shuffle, for a warp that has come apart.
    jumps = instruction.name in {"BRA", "BRX", "CALL"} and ".DIV" not in instruction.opcode
    return re.findall(r"\.L_\w+", instruction.operands) if jumps else []


def graph_of(code: Code) -> nx.DiGraph:
    """The control flow graph. A node is a block's first index, and len(code) is the exit."""
    labelled = {label: i for i, instruction in enumerate(code) for label in instruction.labels}
    jumps = {}
    for i, instruction in enumerate(code):
        leaves = instruction.name in {"EXIT", "RET"}
        if to := [len(code)] if leaves else [labelled[label] for label in targets_of(instruction)]:
            may_stay = instruction.is_guarded or re.match(r" !?U?P\d", instruction.operands)
            jumps[i + 1] = [*to, i + 1] if may_stay else to

    graph = nx.DiGraph()
    starts = sorted({0, len(code), *jumps, *itertools.chain(*jumps.values())})
    for start, end in itertools.pairwise(starts):
        graph.add_node(start, code=code[start:end])
        graph.add_edges_from((start, to) for to in jumps.get(end, [end]))
    return graph.subgraph({0} | nx.descendants(graph, 0)).copy()


def open_loops(graph: nx.DiGraph) -> list[tuple[Loop, set[int]]]:
    """Turns each jump back into a way out of its loop. Returns the loops, with their blocks."""
    dominators = nx.DiGraph((up, node) for node, up in nx.immediate_dominators(graph, 0).items())
    outer_first = {node: i for i, node in enumerate(nx.dfs_preorder_nodes(dominators, 0))}
    jumps_back: dict[int, list[int]] = {}
    for latch, header in sorted(graph.edges):
        if outer_first[header] <= outer_first[latch] and nx.has_path(dominators, header, latch):
            jumps_back.setdefault(header, []).append(latch)
            graph.remove_edge(latch, header)

    loops = []
    for header in sorted(jumps_back, key=outer_first.__getitem__):
        latches = jumps_back[header]
        body = set(latches).union(*(nx.ancestors(graph, latch) for latch in latches))
        body -= nx.ancestors(graph, header)
        exits = sorted(nx.edge_boundary(graph, body), reverse=True)
        graph.add_edges_from([(latch, exits[0][1]) for latch in latches if not graph[latch]])
        deciders = [*latches, *(inside for inside, _ in exits)]
        loops.append((tuple(graph.nodes[node]["code"][-1] for node in deciders), body))
    return loops


@functools.cache
def blocks_of(code: Code) -> dict[int, Block]:
    graph = graph_of(code)
    loops = open_loops(graph)
    order = list(nx.lexicographical_topological_sort(graph))
    later: dict[int, set[int]] = {}
    for node in reversed(order):
        later[node] = set(graph[node]).union(*(later[to] for to in graph[node]))
    before = nx.immediate_dominators(graph, 0)
    after = nx.immediate_dominators(graph.reverse(copy=False), len(code))
    dominated = {node: {node} for node in order}
    for node in reversed(order[1:]):
        dominated[before[node]] |= dominated[node]
    return {
        node: Block(
            graph.nodes[node]["code"],
            list(graph[node]),
            [to for to in graph[node] if not any(to in later[other] for other in graph[node])],
            [loop for loop, body in loops if node in body],
            after[node] if after[node] < len(code) and before[after[node]] == node else None,
            dominated[node] - {len(code)},
        )
        for node in order
        if node != len(code)
    }

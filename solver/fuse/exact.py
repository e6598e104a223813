"""The portfolio: prices and heuristics, then CP-SAT on each cluster that they leave open, with cuts for cycles."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..incumbent import CPSAT_PROOF, Incumbent
from ..run import Run
from .candidates import Candidate, Candidates, candidates_of, selection_of
from .clusters import Cluster, clusters_of, merged, with_cycles
from .cycles import untangle
from .fast import fast
from .greedy import best_first, take_in_order
from .prices import prices_of
from .problem import FuseProblem, Selection

# Starting CP-SAT costs more than solving a cluster smaller than this, so small ones share a model.
_BATCH_CANDIDATES = 100


def exact(problem: FuseProblem, best: Incumbent[Selection], run: Run) -> None:
    fast(problem, best, run)
    run = problem.sparing(run)
    if best.closed or run.expired:
        return
    candidates = candidates_of(problem, run)
    clusters = clusters_of(problem, candidates)
    prices, selected = prices_of(problem, candidates).by_op, set(best.answer or ())
    for cluster in clusters:
        cluster.chosen = [candidate for candidate in cluster.candidates if candidate.match in selected]
        most_saved = sum(prices[op] for op in cluster.ops)
        cluster.bound = max(0, _unfused_cost(problem, cluster.ops) - most_saved)
        is_priced_exactly = candidates.recomputed.isdisjoint(cluster.ops)
        cluster.is_solved = is_priced_exactly and sum(candidate.saving for candidate in cluster.chosen) == most_saved
    _solve(problem, candidates, clusters, best, run)


def cpsat(problem: FuseProblem, best: Incumbent[Selection], run: Run) -> None:
    best.offer(())
    candidates = candidates_of(problem, run)
    _solve(problem, candidates, clusters_of(problem, candidates), best, problem.sparing(run))


def _solve(
    problem: FuseProblem, candidates: Candidates, clusters: list[Cluster], best: Incumbent[Selection], run: Run
) -> None:
    """The clusters' optima ignore the cycles not yet met, so their sum is a bound in every round."""
    clustered = {op for cluster in clusters for op in cluster.ops}
    fixed_cost = sum(problem.unfused_costs) - _unfused_cost(problem, clustered)
    copying_ops = {op for candidate in candidates.items if candidate.match.recomputed for op in candidate.match.ops}
    fallback = best_first(candidates.items)
    while not best.closed and not run.expired:
        open_clusters = _batched([cluster for cluster in clusters if not cluster.is_solved])
        clusters = [cluster for cluster in clusters if cluster.is_solved] + open_clusters
        has_progressed = _solve_each(problem, candidates, open_clusters, run)
        chosen, cycles = untangle(problem.wiring, [candidate for cluster in clusters for candidate in cluster.chosen])
        best.offer(selection_of(chosen))
        if candidates.is_complete:
            best.raise_bound(fixed_cost + sum(cluster.bound for cluster in clusters), CPSAT_PROOF)
        if cycles:
            best.offer(selection_of(take_in_order(problem, chosen + fallback, run)))
            clusters = with_cycles(clusters, cycles, copying_ops)
            _hint_without_cycles(clusters, set(chosen))
        elif not has_progressed:
            return


def _solve_each(problem: FuseProblem, candidates: Candidates, clusters: Sequence[Cluster], run: Run) -> bool:
    """Smallest first, each with a share of the time left, so that a hard one starves no other. True if any closes."""
    if not clusters:
        return False
    with run.start_up():
        from ..cpsat import TooLargeError
        from .cpsat import solve_cluster
    waiting = sum(len(cluster.candidates) for cluster in clusters)
    for cluster in sorted(clusters, key=lambda cluster: len(cluster.candidates)):
        if run.expired:
            break
        with suppress(TooLargeError):
            solve_cluster(problem, candidates, cluster, run.share(max(len(cluster.candidates) / max(waiting, 1), 0.1)))
        waiting -= len(cluster.candidates)
    return any(cluster.is_solved for cluster in clusters)


def _batched(clusters: Sequence[Cluster]) -> list[Cluster]:
    batches: list[list[Cluster]] = []
    room = 0
    for cluster in clusters:
        if not batches or len(cluster.candidates) > room:
            batches.append([])
            room = _BATCH_CANDIDATES
        batches[-1].append(cluster)
        room -= len(cluster.candidates)
    return [merged(batch) for batch in batches]


def _hint_without_cycles(clusters: Iterable[Cluster], acyclic: set[Candidate]) -> None:
    for cluster in clusters:
        cluster.chosen = [candidate for candidate in cluster.chosen if candidate in acyclic]


def _unfused_cost(problem: FuseProblem, ops: Iterable[int]) -> int:
    return sum(problem.unfused_costs[op] for op in ops)

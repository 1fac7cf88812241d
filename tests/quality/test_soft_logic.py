"""Compare truth values with L-BFGS-B on fully ground problems, which are built independently here."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize

from kge_pyg import InputError, refine
from kge_pyg.quality.refinement.ontology import RULE_KINDS
from kge_pyg.quality.refinement.solver import Hinges, concatenate_hinges, minimize_hinge_loss

PRIOR, FIT = 0.02, 30
SOURCE_WEIGHTS = {"x": 1, "y": 2.5}
ENTITIES, RELATIONS, CLASSES = list("abcde"), list("pqrstu"), list("ABCD")
ALIASES = {"f": "a", "g": "b"}


def create_problem(seed, confidences):
    """Return claims, known facts, and one rule of each kind. Facts also use the names in ALIASES."""
    rng = np.random.default_rng(seed)
    names = {"relation": RELATIONS, "class": CLASSES}

    def sample_rule(kind, argument_type=None):
        first = rng.choice(names[argument_type or RULE_KINDS[kind].first])
        others = [name for name in names.get(argument_type or RULE_KINDS[kind].second, []) if name != first]
        return str(first), kind, str(rng.choice(others)) if others else None, rng.choice(confidences)

    def sample_fact():
        head, tail = rng.choice([*ENTITIES, *ALIASES], 2).tolist()
        if rng.random() < 0.25:
            return head, "type", str(rng.choice(CLASSES))
        return head, str(rng.choice(RELATIONS)), tail

    rules = [sample_rule(kind) for kind in RULE_KINDS if kind not in ("exclusive", "same")]
    rules += [sample_rule("exclusive", "class"), sample_rule("exclusive", "relation")]
    claims = {(*sample_fact(), str(rng.choice(["x", "y"]))): round(rng.uniform(0.3, 1), 2) for _ in range(25)}
    return claims, [sample_fact() for _ in range(3)], rules


def resolve_aliases(fact):
    return tuple(ALIASES.get(name, name) for name in fact)


def ground_all_rules(claims, known, rules):
    """Return every hinge that docs/graph-quality.md defines, as (weight, offset, added, subtracted)."""
    pairs = list(product(ENTITIES, ENTITIES))
    stated = [(claim[:3], confidence) for claim, confidence in claims.items()] + [(fact, 1) for fact in known]
    hinges = [(SOURCE_WEIGHTS[claim[3]], confidence, [], [claim[:3]]) for claim, confidence in claims.items()]

    def compute_weight(p, opposing_weight):
        return 100 if p == 1 else min(100, opposing_weight * p / (1 - p))

    def get_role_truth(conclusion, side):
        role = (conclusion[1], conclusion[side])
        return max([truth for fact, truth in stated if (fact[1], fact[side]) == role], default=0)

    def add_implication(premise, conclusion, p, uses_fit=False):
        fit = np.sqrt(get_role_truth(conclusion, 0) * get_role_truth(conclusion, 2))
        fit *= uses_fit and premise not in known
        hinges.append((compute_weight(p, PRIOR * (1 + FIT * fit)), 0, [premise], [conclusion]))

    def add_exclusions(groups, p):
        hinges.extend((compute_weight(p, 1), -1, group, []) for group in {tuple(sorted(g)) for g in groups})

    for a, kind, b, p in rules:
        directions = [(a, b), (b, a)]
        match kind:
            case "subclass" | "equivalent class":
                for x, (c, d) in product(ENTITIES, directions[: 1 + (kind != "subclass")]):
                    add_implication((x, "type", c), (x, "type", d), p)
            case "subrelation" | "equivalent relation":
                for (x, y), (r, s) in product(pairs, directions[: 1 + (kind != "subrelation")]):
                    add_implication((x, r, y), (x, s, y), p, True)
            case "inverse" | "implies inverse" | "symmetric":
                for (x, y), (r, s) in product(pairs, directions if kind == "inverse" else [(a, b or a)]):
                    add_implication((x, r, y), (y, s, x), p, True)
            case "domain" | "range":
                for x, y in pairs:
                    add_implication((x, a, y), (x if kind == "domain" else y, "type", b), p)
            case "exclusive" if a in CLASSES:
                add_exclusions([[(x, "type", a), (x, "type", b)] for x in ENTITIES], p)
            case "exclusive":
                add_exclusions([[(x, a, y), (x, b, y)] for x, y in pairs], p)
            case "excludes inverse" | "asymmetric":
                add_exclusions([[(x, a, y), (y, b or a, x)] for x, y in pairs], p)
            case "functional":
                add_exclusions([[(x, a, y) for y in ENTITIES] for x in ENTITIES], p)
            case "inverse functional":
                add_exclusions([[(x, a, y) for x in ENTITIES] for y in ENTITIES], p)
            case "irreflexive":
                hinges.extend((compute_weight(p, 1), 0, [(x, a, x)], []) for x in ENTITIES)
    return hinges


def solve_with_lbfgs(hinges, known):
    facts = [*product(ENTITIES, RELATIONS, ENTITIES), *product(ENTITIES, ["type"], CLASSES)]
    indices = {fact: index for index, fact in enumerate(facts)}
    matrix = np.zeros((len(hinges), len(facts)))
    for row, (_, _, added, subtracted) in zip(matrix, hinges, strict=True):
        np.add.at(row, [indices[fact] for fact in added], 1)
        np.add.at(row, [indices[fact] for fact in subtracted], -1)
    weights, offsets = np.array([hinge[:2] for hinge in hinges]).T

    def compute_loss_and_gradient(truths):
        violations = np.maximum(matrix @ truths + offsets, 0)
        loss = weights @ violations**2 + PRIOR * truths @ truths
        return loss, 2 * (weights * violations) @ matrix + 2 * PRIOR * truths

    bounds = np.array([(fact in known, 1) for fact in facts], dtype=float)
    options = {"ftol": 0, "gtol": 1e-10, "maxiter": 50_000, "maxfun": 50_000}
    solution = minimize(
        compute_loss_and_gradient, bounds[:, 0], jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return dict(zip(facts, solution.x, strict=True))


def assert_matches_oracle(claims, known, rules):
    # In ascending order of confidence, so that a source's highest claim of a merged fact is the last.
    merged_claims = {resolve_aliases(claim): claims[claim] for claim in sorted(claims, key=claims.get)}
    merged_known = list(map(resolve_aliases, known))
    expected = solve_with_lbfgs(ground_all_rules(merged_claims, merged_known, rules), merged_known)

    columns = ("head", "relation", "tail", "source", "confidence")
    rows = [(*claim, confidence) for claim, confidence in claims.items()] + [("f", "same as", "a", "x", 1)]
    result = refine(
        [dict(zip(columns, row, strict=True)) for row in rows],
        known=known or None,
        ontology=[*rules, ("b", "same", "g", 1)],
        weights={"fit": FIT, "same": 100},
        source_weights=SOURCE_WEIGHTS,
        min_score=0,
    )
    rows = result.select("head", "relation", "tail", "score").rows()
    scores = {resolve_aliases(row[:3]): row[3] for row in rows if row[1] != "same as"}
    assert len(scores) == len(rows) - 1
    assert {claim[:3] for claim in merged_claims} <= set(scores)
    if not known:  # Facts that follow from known facts alone are not listed.
        assert max(truth for fact, truth in expected.items() if fact not in scores) < 0.011
    assert scores == pytest.approx({fact: expected[fact] for fact in scores}, abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_certain_rules_match_lbfgs(seed):
    assert_matches_oracle(*create_problem(seed, [1.0]))


@pytest.mark.parametrize("seed", range(8))
def test_uncertain_rules_match_lbfgs(seed):
    claims, _, rules = create_problem(seed, [0.6, 0.9, 1.0])
    assert_matches_oracle(claims, [], rules)


def test_exclusions_joined_through_rules_match_lbfgs(monkeypatch):
    monkeypatch.setattr("kge_pyg.quality.refinement.exclusions._MAX_PAIRWISE_FACTS", 0)
    assert_matches_oracle(*create_problem(1, [1.0]))


def test_solver_raises_at_iteration_limit():
    atoms, ones = np.arange(3000), np.ones(2999)
    chain = Hinges.from_terms([(atoms[:-1], 1), (atoms[1:], -1)], 3000, 0.0, 100 * ones, atoms[1:])
    source = Hinges.from_terms([(atoms[:1], -1)], 3000, 1.0, ones[:1], atoms[:1])
    with pytest.raises(InputError, match="did not converge"):
        minimize_hinge_loss(concatenate_hinges([chain, source]), PRIOR, np.ones(3000), max_rounds=1)

"""Shortest dependency paths between mentions, and their linearization as phrases."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from relext.parsing.document import Parse
from relext.patterns.dependencies import ADJUNCT, AND, CLAUSE, MODIFIER, OBJECT, SUBJECT, Edge, is_passive

_MAX_PATH_LENGTH = 4
_MAX_VISITED_TOKENS = 120
_SEPARATORS = {OBJECT: " ", SUBJECT: " ", CLAUSE: " ", AND: " and ", ADJUNCT: ", "}


@dataclass(slots=True)
class Step:
    """A traversed edge that ends at `token`. If `is_downward`, it leads from governor to dependent.

    `word` is the lemma of `token`, or Z for a mention, so that patterns contain no names.
    """

    label: str
    is_downward: bool
    token: int
    word: str

    @property
    def notation(self) -> str:
        return f"{'>' if self.is_downward else '<'}{self.label} {self.word}"


type DependencyPath = tuple[Step, ...]


class SentenceGraph:
    def __init__(self, parse: Parse, edges: list[Edge], mention_tokens: Container[int]) -> None:
        self._parse = parse
        self._mention_tokens = mention_tokens
        self.steps: dict[int, list[Step]] = defaultdict(list)
        steps, lemmas = self.steps, parse.lemmas
        for governor, label, dependent in edges:
            word = "Z" if dependent in mention_tokens else lemmas[dependent]
            steps[governor].append(Step(label, True, dependent, word))
            word = "Z" if governor in mention_tokens else lemmas[governor]
            steps[dependent].append(Step(label, False, governor, word))

    def find_shortest_paths(self, start: int) -> dict[int, DependencyPath]:
        """Return a shortest path to each token near `start`, by bounded breadth-first search."""
        paths: dict[int, DependencyPath] = {start: ()}
        queue = [start]
        for token in queue:
            path = paths[token]
            if len(path) == _MAX_PATH_LENGTH or len(paths) > _MAX_VISITED_TOKENS:
                break
            for step in self.steps[token][:_MAX_VISITED_TOKENS]:
                if step.token not in paths:
                    paths[step.token] = (*path, step)
                    queue.append(step.token)
        return paths

    def format_path(self, start: int, path: DependencyPath, x: str, y: str) -> str:
        """Linearize `path` in English word order, with the placeholders `x` and `y` at its two ends."""
        # A path alternates between ascents and descents. Each ascent and the descent after it are one phrase.
        phrases, index, token, text = [], 0, start, x
        words = [x, *(step.word for step in path[:-1]), y]
        while index < len(path):
            parts: list[tuple[str, str]] = []
            source = token
            while index < len(path) and not path[index].is_downward:
                if parts:
                    text = self._linearize_phrase(token, words[index], parts)
                parts, source, token = [(path[index].label, text)], token, path[index].token
                index += 1
            top = index
            while index < len(path) and path[index].is_downward:
                index += 1
            if index > top:
                text = words[index]
                for lower in range(index - 1, top, -1):
                    text = self._linearize_phrase(
                        path[lower - 1].token, words[lower], [(path[lower].label, text)]
                    )
                step = path[top]
                is_first = bool(parts) and (step.label != OBJECT, step.token) < (
                    parts[0][0] != OBJECT,
                    source,
                )
                parts.insert(0 if is_first else 1, (step.label, text))
            phrases.append(self._linearize_phrase(token, words[top], parts))
            token, text = path[index - 1].token, words[index]
        return "; ".join(phrases)

    def format_governor_phrase(self, token: int, slot: str) -> str:
        """Return the phrase of `token` and its governor only, such as `born in Y`."""
        for step in self.steps[token]:
            if not step.is_downward:
                return self._linearize_phrase(step.token, step.word, [(step.label, slot)])
        return slot

    def _linearize_phrase(self, token: int, word: str, parts: list[tuple[str, str]]) -> str:
        """Join `word` with the one or two (label, phrase) dependents in `parts`."""
        labels = (parts[0][0], parts[-1][0])
        is_verb = self._parse.pos[token] in ("VERB", "AUX") and token not in self._mention_tokens
        leading_label, copula = SUBJECT, ""
        if word == "be":
            word = "is"
        elif is_verb and SUBJECT not in labels and is_passive(self._parse, token):
            leading_label, copula, word = (
                OBJECT,
                "was " * (OBJECT in labels),
                self._parse.lowercase_words[token],
            )
        elif not is_verb and SUBJECT in labels:
            copula = "is "
        before = after = ""
        for label, text in parts:
            if label == leading_label and not before:
                before = f"{text} "
            elif label == MODIFIER:
                word = f"{text} {word}"
            else:
                after += (_SEPARATORS.get(label) or f" {label} ") + text
        return f"{before}{copula}{word}{after}"

"""Find the themes of a column of text: cluster the rows' vectors, and name each cluster."""

from makeway.jobs.options import ThemesOptions
from makeway.jobs.store.memos import memo_key
from makeway.jobs.tasks.learning.text_vectors import TextVectors
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.theme_names import Theme, keywords_of, named
from makeway.jobs.tasks.whole_table import WholeTableTask
from makeway.learn.clusters import MOST_CLUSTERED, Clusters
from makeway.protocol import Json
from makeway.tables.cells import Cell

_EXAMPLES = 15
_LONGEST_EXAMPLE = 1000


class ThemesTask(WholeTableTask[ThemesOptions]):
    """Gives each row its theme. The result of a theme's first example also describes the theme."""

    def results_for(self, texts: list[str], work: Preparation) -> list[Json]:
        work.stage = "embedding the rows"
        embedder = TextVectors(work)
        # This order is pseudo-random, and is the same however the table is sorted.
        shuffled = sorted(texts, key=memo_key)
        vectors = embedder.of(shuffled[:MOST_CLUSTERED])
        work.stage = "finding the themes"
        clusters = Clusters(vectors, self.options.count, work.make_way)
        members: list[int] = clusters.members.tolist()
        keywords = keywords_of(shuffled[:MOST_CLUSTERED], members, clusters.count)
        for start in range(MOST_CLUSTERED, len(shuffled), MOST_CLUSTERED):
            work.stage = "embedding the rows"
            members += clusters.nearest_to(embedder.of(shuffled[start:][:MOST_CLUSTERED])).tolist()
        themes = [
            Theme([shuffled[at] for at in clusters.showing(number, _EXAMPLES)], keywords[number])
            for number in range(clusters.count)
        ]
        work.stage = "naming the themes"
        names = named(themes, work)
        if clusters.count < (self.options.count or 0):
            fewer = f"The table has only {clusters.count} distinct texts, and so as many themes."
            work.run.store.note_findings(work.run.job, {"method": fewer})
        plain: list[Json] = [{"text": label} for label, _ in names]
        results = {text: plain[number] for text, number in zip(shuffled, members, strict=True)}
        for theme, (label, description) in zip(themes, names, strict=True):
            examples = [text[:_LONGEST_EXAMPLE] for text in theme.examples]
            about = {"text": label, "description": description, "examples": examples}
            results[theme.examples[0]] = about
        return [results[text] for text in texts]

    def added_cells(self, result: Json) -> list[Cell]:
        return [result.get("text")]

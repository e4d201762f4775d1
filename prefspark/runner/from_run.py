"""The steps of a run that scores new ratings with an earlier run's model."""

from functools import cached_property

from prefspark.runner import loading
from prefspark.runner.run_steps import Steps
from prefspark.runs.output import Run
from prefspark.steps.prepare import Prepared
from prefspark.steps.similar_items import SIMILAR_ITEMS
from prefspark.steps.train import Trained
from prefspark.tables.numbering import Numbers


class FromRunSteps(Steps):
    @cached_property
    def trained(self) -> Trained:
        model = loading.load_trained(self._model_run, self.config, self.workspace)
        return loading.respelled(model, self.config.ratings, self.workspace)

    @property
    def known_items(self) -> Numbers:
        return self.trained.items

    @property
    def trained_on(self) -> Prepared:
        return loading.load_prepared(self._model_run, self.workspace, self.known_items)

    @property
    def _model_run(self) -> Run:
        return self.run.output.run(str(self.config.recommend.from_run))

    def _write_model(self) -> bool:
        """The model stays where it is. Only its similar items are copied."""
        similar, is_left = self.trained.similar_items, self.trained.similar_left_to_recommend
        if similar is None or is_left or not self.config.recommend.similar:
            return False
        self.workspace.save(SIMILAR_ITEMS, similar)
        return True

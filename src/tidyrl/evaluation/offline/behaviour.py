"""What those who made the logs would do in a state, which shows what the logs cover."""

import numpy as np

from tidyrl.core.step import Array
from tidyrl.evaluation.offline.experience import Experience, Values
from tidyrl.evaluation.offline.predictor import Prediction, Predictor
from tidyrl.evaluation.offline.regression import MEMBERS

# The logs do not cover a choice that is this rare, or an amount this many deviations away.
RARE, FAR = 0.01, 3.0
# Nor is an amount far that is within this share of the spread of all logged ones.
NEAR = 0.1


class Behaviour:
    def __init__(self, experience: Experience, rng: np.random.Generator) -> None:
        self.experience, self.inputs = experience, experience.states.features(experience.state)
        samples, classes = experience.resampled(rng, MEMBERS), experience.actions.classes
        self.predictor = Predictor(self.inputs, experience.action, classes, samples, rng)

    def variation(self) -> Values:
        """How much of each action the state leaves open, on steps that were not learnt from.

        That is the share of an amount's spread, and how often a choice is not the likeliest.
        """
        action, squares, surprises = self.experience.action, [], []
        branches = len(self.experience.logs.spec.action.branches)
        for member, steps in enumerate(self.predictor.unseen):
            mean, _, chances = self.predictor(member, self.inputs[steps])
            squares.append((action.numbers[steps] - mean) ** 2)
            likeliest = np.array([probabilities.argmax(axis=1) for probabilities in chances]).T
            taken = action.categories[steps]
            surprises.append((likeliest.reshape(taken.shape) != taken)[:, :branches])
        return Values(np.sqrt(np.vstack(squares).mean(axis=0)), np.vstack(surprises).mean(axis=0))

    def is_uncovered(self, state: Values, action: Values) -> Array:
        """For each row, whether most members think that the logs have no such action there.

        A network may be too sure of itself. So an action must also be stranger to it than nearly
        all of the logged ones that it has not seen.
        """
        inputs, votes = self.experience.states.features(state), []
        for member, unseen in enumerate(self.predictor.unseen):
            logged = Values(*(array[unseen] for array in self.experience.action))
            usual = _strangeness(self.predictor(member, self.inputs[unseen]), logged)
            limits = np.quantile(usual, 1 - RARE, axis=0).clip(min=1) if len(unseen) else 1
            strangeness = _strangeness(self.predictor(member, inputs), action)
            votes.append((strangeness > limits).any(axis=1))
        return np.mean(votes, axis=0) > 0.5


def _strangeness(usual: Prediction, action: Values) -> Array:
    """How unusual each value of each row's action is. It is 1 where that is FAR away, or RARE."""
    columns = [abs(action.numbers - usual.mean) / np.maximum(FAR * usual.std, NEAR)]
    for place, chances in enumerate(usual.chances):
        chance = np.take_along_axis(chances, action.categories[:, [place]], axis=1)
        columns.append(RARE * chances.max(axis=1, keepdims=True) / (chance + 1e-30))
    return np.hstack(columns)

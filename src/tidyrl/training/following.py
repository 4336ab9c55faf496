"""What every rank but the first does in place of the training loop."""

from tidyrl.training import lockstep
from tidyrl.training.loop import Training


def follow(training: Training) -> None:
    group, learner = training.group, training.learner
    while (order := group.broadcast()) != lockstep.END:
        match order:
            case lockstep.ITERATE:
                with training.seeded("iterations"):
                    learner.iterate()
            case lockstep.VALIDATE:
                with training.seeded("validations"):
                    training.validator.means(learner.policy)
            case lockstep.RESTORE:
                learner.restore(*group.broadcast(topic=lockstep.RESTORE))
            case lockstep.COMPARE:
                lockstep.compare_ranks(group, learner, training.traces)
                for trace in training.traces.values():
                    trace.clear()

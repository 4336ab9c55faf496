"""What the probe has found out about an env, which decides how it is run."""

from dataclasses import dataclass

from tidyrl.core.spec import EnvSpec


@dataclass(frozen=True)
class EnvTraits:
    """What probing has found out about an env. The defaults are those of a well-behaved one."""

    # The global generators that it draws from, of `numpy`, `random` and `torch`.
    generators: tuple[str, ...] = ()
    # Its copies disturb one another within a process, so each gets its own.
    shares_state: bool = False
    # It is run in a worker, whose whole family can be ended.
    starts_processes: bool = False
    # It is a Gymnasium VectorEnv, and perhaps one of which only one can be alive.
    vector: bool = False
    only_one: bool = False
    # Something outlives `reset`, and changes later episodes.
    keeps_state: bool = False
    # Why a resume cannot count on replaying its episodes, if it cannot.
    not_replayable: str | None = None
    # Stacks of frames that the weights at hand were trained to read as plain vectors.
    as_vectors: tuple[str, ...] = ()
    # The dtype of each observation that is `precise`. None until that has been measured.
    precise: dict[str, str] | None = None
    # Those of env.metrics that it gives as true or false.
    flags: tuple[str, ...] = ()
    # It has wrappers that may change the reward, and so reports a wrapped return.
    has_wrapped_return: bool = False
    # Its own reward never varied, and that of its wrappers did.
    only_wrappers_reward: bool = False
    # Of a task without a simulator: the categories and bounds that its logs had in training.
    logged_spec: EnvSpec | None = None

    def of_weights(self) -> "EnvTraits":
        """Only the traits that say how it is read, which stay with the weights whatever a new probe
        finds.
        """
        return EnvTraits(
            as_vectors=self.as_vectors, precise=self.precise, logged_spec=self.logged_spec
        )

    @property
    def may_replay(self) -> bool:
        """Whether that is worth trying. What an env keeps may seldom matter."""
        return not self.not_replayable or (self.keeps_state and not self.vector)

    def in_words(self) -> list[str]:
        found = {
            f"It draws from the global generator of {' and '.join(self.generators)}"
            + ("." if self.vector else ". Each row gets its own."): self.generators,
            "Its copies share state within a process. Each gets a process of its own.": (
                self.shares_state
            ),
            "It starts processes. It runs in a worker, so that none outlives the run.": (
                self.starts_processes
            ),
            "It is a VectorEnv.": self.vector,
            "Only one can be alive. Training closes it for each validation.": self.only_one,
            "Its state survives reset.": self.keeps_state,
            "Its episodes cannot be replayed.": not self.may_replay,
            "Its own reward never varied, so the score is wrapped_return.": (
                self.only_wrappers_reward
            ),
        }
        return [words for words, holds in found.items() if holds]

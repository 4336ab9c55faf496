"""Stand-ins for what agents import from the Kaiwu platform. The host runs this as a plain file."""

import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

DISPATCHED = ("reset", "predict", "exploit", "learn", "save_model", "load_model")

CONFIG = SimpleNamespace()
KaiwuDRLDefine = SimpleNamespace(
    KAIWU_MODEL_CKPT="model.ckpt",
    **{f"SERVER_{name.upper()}": name for name in ("aisrv", "actor", "learner")},
    **{f"RUN_MODE_{name.upper()}": name for name in ("train", "eval", "exam")},
)


class PlatformWarning(UserWarning):
    """The agent can be played here, but would fail on the platform."""


def _would_fail(what: str) -> None:
    warnings.warn(f"{what}, which fails on the Kaiwu platform", PlatformWarning, stacklevel=3)


def in_this_process(name: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The simplest `framework_handler`, as in an evaluation."""
    return method(*args, **kwargs)


def _dispatched(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def dispatch(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self, "framework_handler"):
            _would_fail(f"__init__ calls self.{name}")
        elif name == "reset" and (len(args), kwargs) != (1, {}):
            _would_fail("reset is called with other than one plain argument")
        handler = getattr(self, "framework_handler", in_this_process)
        return handler(name, method.__get__(self), *args, **kwargs)

    return dispatch


class BaseAgent:
    """A stand-in for the platform's base class.

    The platform sends six methods through a handler, which an agent gets once it is built.
    """

    framework_handler: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & set(DISPATCHED):
            setattr(cls, name, _dispatched(name, vars(cls)[name]))

    def __init__(
        self,
        agent_type: str = "player",
        device: Any = None,
        logger: Any = None,
        monitor: Any = None,
    ) -> None:
        self.device, self.logger, self.monitor = device, logger, monitor

    def reset(self, env_obs: Any) -> None:
        """Do nothing, since an agent need not have a `reset` of its own."""

    def send_sample_data(self, list_sample_data: Sequence[Any]) -> None:
        self.framework_handler("send_sample_data", None, to_rows(list_sample_data))


def _sample_class() -> Any:
    return importlib.import_module(f"agent_{CONFIG.algo}.feature.definition").SampleData


def to_rows(samples: Sequence[Any]) -> np.ndarray:
    widths = _sample_class().FIELD_DIMS
    rows = np.array(
        [np.hstack([np.ravel(getattr(sample, name)) for name in widths]) for sample in samples],
        np.float32,
    )
    if rows.shape[1] != sum(widths.values()):
        raise ValueError(f"a sample has {rows.shape[1]} numbers, but SampleData has {widths}")
    return rows


def from_rows(rows: np.ndarray) -> list[Any]:
    """Make samples from rows. Each field is a tensor, which has no axis if its width is 1."""
    import torch

    sample = _sample_class()
    parts = torch.from_numpy(rows).split(list(sample.FIELD_DIMS.values()), dim=1)
    fields = zip(*(part.squeeze(1) for part in parts), strict=True)
    return [sample(**dict(zip(sample.FIELD_DIMS, values, strict=True))) for values in fields]


def create_cls(cls_name: str, **fields: Any) -> type:
    """A record, whose fields are None unless given. Whole numbers here are their widths."""

    def fill(self: object, **values: Any) -> None:
        if unknown := values.keys() - fields.keys():
            raise AttributeError(f"{cls_name} has no field {min(unknown)}")
        vars(self).update(dict.fromkeys(fields) | values)

    widths = {name: int(v) for name, v in fields.items() if isinstance(v, int | np.integer)}
    module = sys._getframe(1).f_globals["__name__"]  # where pickle will look for it
    return type(cls_name, (), {"__init__": fill, "__module__": module, "FIELD_DIMS": widths})


def _unchanged(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def install(settings: Mapping[str, Any], run_mode: str) -> None:
    vars(CONFIG).update(settings, run_mode=run_mode, svr_name="aisrv")
    functions = {"create_cls": create_cls, "attached": _unchanged, "Frame": SimpleNamespace}
    contents: dict[str, dict[str, Any]] = {
        "kaiwudrl.interface.agent": {"BaseAgent": BaseAgent},
        "kaiwudrl.common.utils.kaiwudrl_define": {"KaiwuDRLDefine": KaiwuDRLDefine},
        "common_python.config.config_control": {"CONFIG": CONFIG},
        "common_python.utils.common_func": functions,
    }
    for name, values in contents.items():
        parts = name.split(".")
        for depth in range(1, len(parts) + 1):
            module = sys.modules.setdefault(key := ".".join(parts[:depth]), ModuleType(key))
            if depth > 1:
                setattr(sys.modules[".".join(parts[: depth - 1])], parts[depth - 1], module)
        vars(sys.modules[name]).update(values)


def locate(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def build_agent(dotted: str, logger: Any, handler: Callable[..., Any] = in_this_process) -> Any:
    agent = locate(dotted)(agent_type="player", device=None, logger=logger, monitor=None)
    agent.framework_handler = handler
    return agent

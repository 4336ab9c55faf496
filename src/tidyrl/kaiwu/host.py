"""The process in which an agent folder runs: `python host.py FOLDER MANIFEST [--bare]`.

It answers each line of JSON with another. With --bare it is as spare as the platform may be:
there is no tidyrl, no numba and no logger, and what fails there fails here. So this file imports
nothing from tidyrl.
"""

import gc
import json
import logging
import os
import runpy
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def load_weights(agent: Any, weights: Sequence[str] | None) -> str | None:
    """What is wrong, if anything. Agents skip misfits, so look for a network that holds them."""
    import torch

    def networks() -> list[torch.nn.Module]:
        return [value for value in gc.get_objects() if issubclass(type(value), torch.nn.Module)]

    if not weights:
        has_weights = any(network.state_dict() for network in networks())
        return "it has a network, but no model.ckpt-ID.pkl in a ckpt/" if has_weights else None
    folder, number, _ = weights
    if not (file := Path(folder, f"model.ckpt-{number}.pkl")).is_file():
        return f"it names the weights {file}, which are not there"
    try:
        saved = torch.load(file, map_location="cpu", weights_only=True)
        inner = [value for value in saved.values() if isinstance(value, Mapping)]
        saved = inner[0] if inner else saved
    except Exception as error:  # A damaged pickle can raise anything.
        return f"{file} is no torch state dict ({type(error).__name__})"
    try:
        agent.load_model(os.path.abspath(folder), number)
    except RuntimeError as error:
        return f"the weights in {file} do not fit: {' '.join(str(error).split())[:200]}"
    for state in (network.state_dict() for network in networks()):
        if state.keys() == saved.keys() and all(
            torch.equal(state[k].cpu(), saved[k].to(state[k].dtype)) for k in state
        ):
            return None
    return f"the weights in {file} do not fit the agent's network"


def answer(agent: Any, request: Mapping[str, Any]) -> dict[str, Any]:
    env_obs = request["env_obs"]
    if env_obs["frame_no"] == 0:
        agent.reset(env_obs)
    start = time.perf_counter()
    if request["detailed"]:
        seen, _ = agent.observation_process(env_obs)
        chosen = agent.predict([seen])[0]
        reply = {"feature": seen.feature.tolist(), "mask": seen.legal_action, "prob": chosen.prob}
        action = agent.action_process(chosen, is_stochastic=False)
    else:
        reply, action = {}, agent.exploit(env_obs)
    action = int(action) if hasattr(action, "__index__") else repr(action)
    return reply | {"action": action, "seconds": time.perf_counter() - start}


def main(folder: Path, manifest: Mapping[str, Any], bare: bool) -> None:
    # Whatever the agent prints goes to stderr, and it cannot read the requests.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    stand_ins = runpy.run_path(str(Path(__file__).with_name("stand_ins.py")))
    stand_ins["install"](manifest["settings"], "eval")
    if bare:
        warnings.simplefilter("error", stand_ins["PlatformWarning"])
        sys.modules.update(dict.fromkeys(("tidyrl", "numba")))  # type: ignore[arg-type]
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    agent = stand_ins["build_agent"](
        manifest["agent"], None if bare else logging.getLogger("agent")
    )
    problem = load_weights(agent, manifest["weights"])
    print(json.dumps({"problem": problem}), file=replies, flush=True)
    for line in requests:
        print(json.dumps(answer(agent, json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), json.loads(sys.argv[2]), "--bare" in sys.argv)

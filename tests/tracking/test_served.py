"""The served model, through MLflow's own handling of a request."""

import json
import subprocess
import sys

import mlflow
import numpy as np
import pytest
from helpers import TINY, toy
from mlflow.pyfunc import scoring_server

import tidyrl
import tidyrl.runtime

SHELF = ("task=gym", "env.id=pitfalls:Shelf", *TINY, "model.encoder=mlp")
LABEL = np.zeros((1, 5, 5), int).tolist()


def server(project):
    (logged,) = project.mlflow.search_logged_models(["1"])
    model = mlflow.pyfunc.load_model(logged.artifact_location)

    def ask(inputs):
        request, schema = json.dumps({"inputs": inputs}), model.metadata.get_input_schema()
        try:
            answer = scoring_server.invocations(request, "application/json", model, schema)
        except mlflow.MlflowException as error:
            return error.message.rpartition("Error: ")[2]
        return json.loads(answer.response)["predictions"]

    return ask, logged.artifact_location


def shelf(stock=1.0, colour=0, label=LABEL):
    return {"stock": [[stock]], "about": {"colour": [colour], "label": label}}


def test_it_refuses_and_flags_what_the_runtime_does_and_needs_no_tidyrl(project):
    project.train(*SHELF)
    (ask, folder), player = server(project), tidyrl.runtime.load(tidyrl.export("run").files[0])
    answer = ask({"obs": shelf()})
    assert answer == {"continuous_actions": player.act(shelf()).tolist(), "unusual": [[]]}
    flat = {"obs.stock": [[1]], "obs.about.colour": [0], "obs.about.label": LABEL}
    assert ask(shelf()) == ask(flat) == answer
    assert ask(shelf(7))["unusual"] == [[]]
    assert ask(shelf(8))["unusual"] == player.decide(shelf(8)).unusual == [["stock"]]
    for request, cause in [
        (shelf(-5000), "outside its bounds"),
        (shelf(None), "NaN"),
        (shelf(colour=99), "outside its categories"),
        (shelf(colour=1.9), "whole numbers"),
        (shelf(label=np.full((1, 5, 5), 0.78).tolist()), "whole numbers"),
    ]:
        with pytest.raises(ValueError, match=cause) as refusal:
            player.act(request)
        assert ask(request) == str(refusal.value)
    script = "import sys, mlflow; sys.modules['tidyrl'] = None\n"
    script += "m = mlflow.pyfunc.load_model(sys.argv[1]); m.predict(m.input_example)"
    subprocess.run([sys.executable, "-c", script, folder], check=True)


def test_masks_frames_memory_and_wrappers(project):
    stack = "env.filters=[{name:frame_stack,frames:2}]"
    memory = ("model.memory=gru", "model.memory_size=4")
    project.train(
        *toy("Guess", "env.wrappers=[FlattenObservation,NormalizeReward]", stack, *memory)
    )
    ask, folder = server(project)
    request = {"obs": [[[0.1], [0.2]]], "memory_in": [[0] * 4]}
    assert 'the wrappers ["FlattenObservation"]' in ask(request)
    with pytest.raises(ValueError, match="FlattenObservation"):
        tidyrl.runtime.load(f"{folder}/model.onnx")
    assert tidyrl.runtime.load(f"{folder}/model.onnx", wrappers_applied=True).act([[0.1]]).size == 1
    request["wrappers_applied"] = True
    assert ask(request | {"action_mask": [[False, True]]})["discrete_actions"] == [[1]]
    assert ask(request | {"obs": [[[0], [99]]]})["unusual"] == [["obs[0]"]]
    for change, cause in [
        ({"action_mask": [[False, False]]}, "mask is empty"),
        ({"action_mask": [[None, True]]}, "mask holds a NaN"),
        ({"obs": [[[None], [0.2]]]}, "NaN"),
        ({"obs": [[0.2]]}, "a stack of 2 frames"),
        ({"memory_in": [[0]]}, "memory_in must be"),
    ]:
        assert cause in ask(request | change)


def test_all_of_a_teams_policies_are_served(project):
    project.train("task=speaker_listener", *TINY, "train.total_steps=64")
    ask, _ = server(project)
    assert "These are: ['speaker', 'listener']" in ask({"policy": "nobody"})
    answers = [
        ask({"policy": name, "obs": [[0] * size]})
        for name, size in [("speaker", 3), ("listener", 11)]
    ]
    assert [len(answer["logits"][0]) for answer in answers] == [3, 5]

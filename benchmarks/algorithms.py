"""DQN's, SAC's and cloning's mean test scores, as the median of three seeds. Arguments choose."""

import statistics
import sys

from common import SEEDS, Bench, two_at_a_time

BARS = {
    "dqn/cartpole": 475,
    "dqn/acrobot": -85,
    "dqn/lunarlander": 150,
    "sac/pendulum": -170,
    "bc/vacuum": None,  # within 2% of the rule
}

bench = Bench("algorithms")
names = sys.argv[1:] or list(BARS)
if "bc/vacuum" in names:
    bench.run("record", "task=vacuum", "policy=scripted", "record.episodes=200", "out=demos")
    bench.run("evaluate", "task=vacuum", "policy=scripted", "eval.replay=false", "out=rule")
    rule = bench.read("rule/metrics.json")["score_mean"]
    BARS["bc/vacuum"] = round(0.98 * rule, 1)
    print(f"The scripted rule scores {rule:.1f}.")


def score(job: tuple[str, int]) -> tuple[int, float]:
    (algo, task), seed = job[0].split("/"), job[1]
    settings = [f"algo={algo}", f"task={task}", f"seed={seed}", "train.threads=1"]
    out = f"{algo}-{task}{seed}"
    steps = bench.train(out, *settings, *["bc.demonstrations=demos"] * (algo == "bc"))["steps"]
    metrics = bench.test(out)
    return steps, metrics.get("score_mean", metrics["return_mean"])


jobs = [(name, seed) for name in names for seed in SEEDS]
results = dict(zip(jobs, two_at_a_time(score, jobs), strict=True))
print("| algo/task | steps | seeds 0, 1, 2 | median | bar |\n|---|---|---|---|---|")
for name in names:
    steps, scores = zip(*(results[name, seed] for seed in SEEDS), strict=True)
    median, each = statistics.median(scores), ", ".join(f"{value:.1f}" for value in scores)
    missed = "" if median >= BARS[name] else " (missed)"
    print(f"| {name} | {max(steps):,} | {each} | {median:.1f} | {BARS[name]}{missed} |")

"""The Canadian SHRP prior tightens as k grows, and weight moves from it to least squares. Draws canadian_shrp.png."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jbayes as jb

Prior = jb.priors.NormalInverseGamma
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")

by_k = jb.models.linear("rut", "age", lambda s: Prior.from_cshrp(b0=0.08, m=500, M=30, k=s["k"]), intercept=False)
no_rows = pd.DataFrame({"k": [], "age": [], "rut": []})
priors = jb.fit(by_k, no_rows, by="k", sections=pd.DataFrame({"k": [5, 10, 20, 80]}))
for k, curve in priors.density("age", np.linspace(-0.2, 0.36, 200)).groupby("k"):
    left.plot(curve.x, curve.density, label=f"k = {k:g}")
left.set(xlabel="Slope", ylabel="Density", title="The prior")

age = np.arange(1.0, 26)
surveys = pd.DataFrame({"age": age, "rut": np.random.default_rng(0).normal(0.2 * age, 1.2)})
model = jb.models.linear("rut", "age", Prior.from_cshrp(b0=0.08, m=500, M=30, k=20), intercept=False)
steps = jb.influence(jb.fit(model, surveys), after=range(26)).query("parameter == 'age'")
middle.plot(steps.n, steps[["prior_weight", "data_weight"]], label=["Prior", "Least squares"])
middle.set(xlabel="Surveys", ylabel="Weight", title="The weights")
right.plot(steps.n, steps[["prior_q50", "data_q50", "q50"]], label=["Prior", "Least squares", "Posterior"])
right.set(xlabel="Surveys", ylabel="Slope", title="The estimate")

for axes in left, middle, right:
    axes.legend()
figure.savefig("canadian_shrp.png", dpi=80)
print(steps[["n", "prior_weight", "data_q50", "q50", "conflict"]].iloc[::5].to_string(index=False))

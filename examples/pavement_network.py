"""Forecast a simulated road network on two measures, and rate it as the US federal rule does."""

import jbayes as jb

surveys, treatments = jb.pavement.simulate(1000, seed=0)
roles = dict(section="section", date="date", family="family", length="length", covariates="traffic")
works = dict(treatments=treatments, treatment_type="type", restoring=["overlay"])
iri = jb.pavement.fit(surveys, value="iri", worsens="up", **roles, **works)
rutting = jb.pavement.fit(surveys, value="rutting", worsens="up", **roles, **works)
bands = {iri: jb.pavement.federal_bands("iri", "m/km"), rutting: jb.pavement.federal_bands("rutting", "mm")}

print(iri, end="\n\n")
print("How the forecasts would have done", iri.backtest().scores.round(3), sep="\n", end="\n\n")
life = iri.remaining_life(2.7).query("not already_past").nsmallest(5, "q50")
print("The next to pass 2.7 m/km", life[["section", "last_value", "q05", "q50", "q95"]].round(1), sep="\n", end="\n\n")
print("The share that is Poor overall", jb.pavement.overall_outlook(bands, years=5).query("band == 'Poor'"), sep="\n")

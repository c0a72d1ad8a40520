"""A monthly climatology and its anomalies, by name alone.

The temperatures are made up: a seasonal cycle that grows with latitude, weather, a few gaps, and
one hot summer for the analysis to find.
"""

import numpy as np
import torch

import dimwise as dw

DAYS = np.arange("1991-01-01", "2021-01-01", dtype="datetime64[D]")
HOT = (np.datetime64("2003-06-01") <= DAYS) & (np.datetime64("2003-09-01") > DAYS)


def temperatures(latitude: dw.Named) -> dw.Named:
    torch.manual_seed(0)
    day = dw.Named(torch.arange(len(DAYS)), ("time",))
    weather = dw.Named(torch.randn(len(DAYS), len(latitude), 12), ("time", "lat", "lon"))
    seasons = -torch.cos(2 * torch.pi * (day - 15) / 365.25) * latitude / 5
    heat = 3 * dw.Named(torch.from_numpy(HOT), ("time",))
    values = 2 * weather + seasons + heat + (30 - latitude / 2)
    return values.masked_fill(torch.rand_like(values) < 0.02, torch.nan)


def main() -> None:
    latitude = dw.Named(torch.linspace(35, 70, 8), ("lat",))
    x = temperatures(latitude)
    month = dw.Named(torch.from_numpy(DAYS.astype("datetime64[M]").astype(int) % 12), ("time",))

    climatology = x.groupby(month, name="month").mean()
    anomalies = x - climatology.isel(month=month)
    regional = anomalies.nanmean(("lat", "lon"), weights=latitude.deg2rad().cos())
    warmest, day = regional.rolling(time=91, center=True, min_periods=1).mean().max("time")

    july = np.nanmean(np.asarray(x)[np.asarray(month) == 6], 0, dtype=np.float64)
    np.testing.assert_allclose(climatology.isel(month=6), july, rtol=1e-6)
    swing = (climatology.amax("month") - climatology.amin("month")).mean("lon")
    print(f"The climatology has {climatology.sizes}.")
    print(
        f"The year swings by {swing[0]:.1f} degrees in the south and {swing[-1]:.1f} in the north."
    )
    print(f"The warmest season, by {warmest:.1f} degrees, is around {DAYS[int(day)]}.")


if __name__ == "__main__":
    main()
